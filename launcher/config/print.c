/* Prints the effective settings as an INI file that reads back the same. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "config/precedence.h"
#include "config/settings.h"
#include "config/words.h"

/* The printed file may be saved anywhere, so its paths are absolute. */
static rankrun_status path_print(const setting *key, const char *path, FILE *out)
{
    if (!value_is_relative_path(key, path)) {
        words_print_value(path, out);
        return RANKRUN_OK;
    }
    char folder[PATH_MAX], *whole;
    if (!getcwd(folder, sizeof folder))
        return error_system("cannot find the current directory, where %s starts from", text_quote(path).text);
    if (asprintf(&whole, "%s/%s", strcmp(folder, "/") == 0 ? "" : folder, path) < 0)
        return error_no_memory();
    words_print_value(whole, out);
    free(whole);
    return RANKRUN_OK;
}

/* The defaults of torchrun's settings are left out: written down, they would override Slurm's or mpirun's. */
static rankrun_status fields_print(const config *self, unsigned place, FILE *out)
{
    rankrun_status status = RANKRUN_OK;
    for (size_t i = 0; setting_at(i) && status == RANKRUN_OK; i++) {
        const setting *key = setting_at(i);
        const void *field = (const char *)self + key->offset;
        if (!(key->places & place) || !key->offset)
            continue;
        if (!origin_given(*(const origin *)field) && (!key->fallback || key->group == GROUP_TORCHRUN))
            continue;
        fprintf(out, "%s = ", key->name);
        if (key->type == &type_path)
            status = path_print(key, ((const text_setting *)field)->value, out);
        else
            key->type->print(key, field, out);
        fputc('\n', out);
    }
    return status;
}

static void header_print(const rank_selector *ranks, FILE *out)
{
    fputs(ranks->local ? "\n[local_rank " : "\n[rank ", out);
    if (ranks->set.count == 0)
        fputs("0-", out);
    range_set_print(&ranks->set, out);
    fputs("]\n", out);
}

static bool is_same_section(const rank_selector *a, const rank_selector *b)
{
    return a->set.ranges == b->set.ranges;
}

/* In the printed file, a rule that came from a flag loses its priority over the file's rules. To still win, it is
 * printed after them and made as specific as they are, with the pattern "*" or the ranks "0-". `reached` is the
 * specificity of the previous printed rule. */
static specificity printed_specificity(const policy_rule *rule, specificity reached)
{
    specificity own = rule_specificity(rule);
    return own >= reached ? own : own | reached;
}

static void rule_print(const policy_rule *rule, specificity printed, FILE *out)
{
    const char *policy = rankrun_policy_name(rule->policy);
    if (!(printed & NAMES_PATTERN)) {
        fprintf(out, "policy = %s\n", policy);
        return;
    }
    fprintf(out, "%s = ", policy);
    words_print_item(rule->pattern ? rule->pattern : "*", out);
    fputc('\n', out);
}

/* Ends the [model] section, and goes on to the sections that the stronger rules need. */
static void rules_print(const config *self, FILE *out)
{
    /* A rule for all ranks and tensors overrides every weaker rule, so printing starts at the last such rule. */
    policy_rule plain = {.policy = RANKRUN_COW};
    size_t first = 0;
    for (size_t i = 0; i < self->rule_count; i++) {
        if (rule_specificity(&self->rules[i]) == NAMES_NOTHING) {
            plain = self->rules[i];
            first = i + 1;
        }
    }
    rule_print(&plain, NAMES_NOTHING, out);

    specificity reached = NAMES_NOTHING;
    const rank_selector *open = NULL;
    for (size_t i = first; i < self->rule_count; i++) {
        const policy_rule *rule = &self->rules[i];
        reached = printed_specificity(rule, reached);
        if (reached >= NAMES_RANKS && (!open || !is_same_section(open, &rule->ranks))) {
            open = &rule->ranks;
            header_print(open, out);
        }
        rule_print(rule, reached, out);
    }
}

static void ties_print(const config *self, FILE *out)
{
    for (size_t i = 0; i < self->tie_count; i++) {
        fputs("tie = ", out);
        words_print_value(self->ties[i].name, out);
        fputs(" = ", out);
        words_print_value(self->ties[i].target, out);
        fputc('\n', out);
    }
}

static void variable_print(const char *prefix, const char *name, const char *value, FILE *out)
{
    fprintf(out, "%s%s = ", prefix, name);
    words_print_value(value, out);
}

static void rank_setting_print(const rank_setting *each, FILE *out)
{
    switch (each->kind) {
    case RANK_DEVICE:
        fprintf(out, "device = %s", device_text(each->number).text);
        break;
    case RANK_CPUS:
        fputs("cpus = ", out);
        range_set_print(&each->cpus, out);
        break;
    case RANK_NUMA_NODE:
        fprintf(out, "numa_node = %d", each->number);
        break;
    case RANK_ENV:
        variable_print("env.", each->name, each->value, out);
        break;
    }
    fputc('\n', out);
}

rankrun_status config_print(const config *self, FILE *out)
{
    fputs("[job]\n", out);
    rankrun_status status = fields_print(self, IN_JOB, out);
    if (status != RANKRUN_OK)
        return status;
    fputs("\n[model]\n", out);
    status = fields_print(self, IN_MODEL, out);
    if (status != RANKRUN_OK)
        return status;
    ties_print(self, out);
    rules_print(self, out);

    for (size_t i = 0; i < self->env_count; i++) {
        fputs(i == 0 ? "\n[env]\n" : "", out);
        variable_print("", self->env[i].name, self->env[i].value, out);
        fputc('\n', out);
    }
    for (size_t i = 0; i < self->rank_setting_count; i++) {
        const rank_setting *each = &self->rank_settings[i];
        if (i == 0 || !is_same_section(&each[-1].ranks, &each->ranks))
            header_print(&each->ranks, out);
        rank_setting_print(each, out);
    }
    return RANKRUN_OK;
}
