/* Places the policies of a published bundle among the job's own rules. */
#include <string.h>

#include "config/precedence.h"
#include "config/settings.h"

static rankrun_status read_policies(const char *texts, size_t size_bytes, config *into)
{
    assignment given = {into, setting_find("policy", AS_FLAG), .origin = {ORIGIN_FLAG, 0, "policy"}};
    for (const char *text = texts; text < texts + size_bytes; text += strlen(text) + 1) {
        given.text = arena_copy(&into->arena, text, strlen(text));
        rankrun_status status = given.text ? given.setting->type->read(&given) : error_no_memory();
        if (status != RANKRUN_OK)
            return status;
    }
    return precedence_resolve(into);
}

/* The new rules go right after the job's last plain one. The rules before that one stay overridden by it. */
static rankrun_status add_job_rules(const config *job, config *into)
{
    size_t weaker_count = job->rule_count;
    while (weaker_count > 0 && rule_specificity(&job->rules[weaker_count - 1]) != NAMES_NOTHING)
        weaker_count--;
    policy_rule *all = arena_allocate(&into->arena, (job->rule_count + into->rule_count) * sizeof *all);
    if (!all)
        return error_no_memory();
    memcpy(all + weaker_count, into->rules, into->rule_count * sizeof *all);
    for (size_t i = 0; i < job->rule_count; i++) {
        policy_rule *placed = &all[i < weaker_count ? i : i + into->rule_count];
        *placed = job->rules[i];
        placed->may_match_nothing = true; /* it may be meant for another bundle */
    }
    into->rules = all;
    into->rule_count += job->rule_count;
    return RANKRUN_OK;
}

rankrun_status config_derive(const config *job, const char *policies, size_t size_bytes, bool with_job_rules,
                             config *result)
{
    *result = *job;
    result->arena = (arena){0};
    result->rule_count = result->selector_count = result->tie_count = 0;
    rankrun_status status = read_policies(policies, size_bytes, result);
    return status == RANKRUN_OK && with_job_rules ? add_job_rules(job, result) : status;
}
