/* Reads the values that add to one of the config's lists: policy rules, ties, variables and per-rank settings. */
#include <ctype.h>
#include <string.h>

#include "config/values.h"
#include "config/words.h"
#include "launcher_api/tensors.h"

rankrun_status value_append(config *owner, void *list_address, size_t *count, const void *item, size_t item_bytes)
{
    char *items = arena_grow(&owner->arena, *(void **)list_address, *count, item_bytes);
    if (!items)
        return error_no_memory();
    memcpy(items + (*count)++ * item_bytes, item, item_bytes);
    *(void **)list_address = items;
    return RANKRUN_OK;
}

rankrun_status value_read_selector(config *owner, const char *text, rank_selector *ranks)
{
    rankrun_status status = range_set_parse(&owner->arena, text, &ranks->set);
    if (status != RANKRUN_OK)
        return status;
    return value_append(owner, &owner->selectors, &owner->selector_count, ranks, sizeof *ranks);
}

static rankrun_status rule_add(config *owner, policy_rule rule)
{
    if (rule.pattern && *rule.pattern == '\0')
        return error_set(RANKRUN_E_INVALID, "a pattern is empty; for every tensor, write *");
    return value_append(owner, &owner->rules, &owner->rule_count, &rule, sizeof rule);
}

static rankrun_status policy_add(const assignment *given, const char *name, policy_rule rule)
{
    int policy;
    rankrun_status status = value_read_keyword(name, "policy", given->setting->keywords, &policy);
    if (status != RANKRUN_OK)
        return status;
    rule.policy = (rankrun_policy)policy;
    return rule_add(given->config, rule);
}

static rankrun_status policy_read(const assignment *given)
{
    return policy_add(given, given->text, (policy_rule){.origin = given->origin, .ranks = given->ranks});
}

const value_type type_policy = {.read = policy_read};

static rankrun_status patterns_read(const assignment *given)
{
    char *cursor = words_are_quoted(given->text) ? words_unquote(given->text) : given->text;
    policy_rule rule = {given->origin, given->ranks, .policy = (rankrun_policy)given->setting->constant};
    rankrun_status status = RANKRUN_OK;
    for (char *item = words_next_item(&cursor); item && status == RANKRUN_OK; item = words_next_item(&cursor)) {
        rule.pattern = words_unquote(item);
        status = rule_add(given->config, rule);
    }
    if (!rule.pattern)
        return error_set(RANKRUN_E_INVALID, "%s names no pattern", given->setting->name);
    return status;
}

const value_type type_patterns = {.read = patterns_read, .repeatable = true, .keeps_quotes = true};

/* Whether text that stands where a policy should is a tensor's dotted name or a pattern, not a misspelt policy. */
static bool looks_like_pattern(const char *text)
{
    return strpbrk(text, "*.") != NULL;
}

/* [RANKS:][PATTERN=]POLICY. A pattern may itself have ":" and "=" in it. */
static rankrun_status policy_flag_read(const assignment *given)
{
    policy_rule rule = {.origin = given->origin};
    char *rest = given->text;
    char *colon = rest + strspn(rest, "0123456789,- ");
    if (*colon == ':' && colon != rest) {
        *colon = '\0';
        rule.ranks.origin = given->origin;
        rankrun_status status = value_read_selector(given->config, rest, &rule.ranks);
        if (status != RANKRUN_OK)
            return status;
        rest = colon + 1;
    }
    char *equals = strrchr(rest, '=');
    if (!equals && (strchr(rest, ':') || looks_like_pattern(rest)))
        return error_set(RANKRUN_E_INVALID, "cannot read %s; write %s, such as clone, 0:shared or '1-3:ln_f.*=cow'",
                         text_quote(rest).text, given->setting->argument);
    if (equals) {
        *equals = '\0';
        rule.pattern = words_trim(rest);
        rest = equals + 1;
    }
    rest = words_trim(rest);
    rankrun_policy named;
    if (rule.pattern && policy_parse(rule.pattern, &named) && looks_like_pattern(rest))
        return error_set(RANKRUN_E_INVALID, "in this flag the policy comes last; write 'PATTERN=%s'", rule.pattern);
    return policy_add(given, rest, rule);
}

const value_type type_policy_flag = {.read = policy_flag_read, .repeatable = true};

static rankrun_status tie_read(const assignment *given)
{
    phrase typed = text_quote(given->text);
    char *equals = strchr(given->text, '=');
    tensor_tie tie = {given->origin, "", ""};
    if (equals) {
        *equals = '\0';
        tie.name = words_unquote(words_trim(given->text));
        tie.target = words_unquote(words_trim(equals + 1));
    }
    if (*tie.name == '\0' || *tie.target == '\0')
        return error_set(RANKRUN_E_INVALID, "cannot read the tie %s; write NEW_NAME = NAME_IN_THE_MODEL", typed.text);
    return value_append(given->config, &given->config->ties, &given->config->tie_count, &tie, sizeof tie);
}

const value_type type_tie = {.read = tie_read, .repeatable = true};

static rankrun_status rank_setting_add(const assignment *given, rank_setting added)
{
    config *owner = given->config;
    added.origin = given->origin;
    added.ranks = given->ranks;
    return value_append(owner, &owner->rank_settings, &owner->rank_setting_count, &added, sizeof added);
}

static rankrun_status rank_device_read(const assignment *given)
{
    rank_setting added = {.kind = RANK_DEVICE};
    rankrun_status status = value_read_device(given->text, &added.number);
    bool is_overridden = given->config->device.origin.kind > given->origin.kind;
    return status != RANKRUN_OK || is_overridden ? status : rank_setting_add(given, added);
}

const value_type type_rank_device = {.read = rank_device_read};

static rankrun_status rank_cpus_read(const assignment *given)
{
    rank_setting added = {.kind = RANK_CPUS};
    rankrun_status status = range_set_parse(&given->config->arena, given->text, &added.cpus);
    return status != RANKRUN_OK ? status : rank_setting_add(given, added);
}

const value_type type_rank_cpus = {.read = rank_cpus_read};

static rankrun_status rank_numa_node_read(const assignment *given)
{
    rank_setting added = {.kind = RANK_NUMA_NODE};
    rankrun_status status = value_read_number(given->text, given->setting, &added.number);
    return status != RANKRUN_OK ? status : rank_setting_add(given, added);
}

const value_type type_rank_numa_node = {.read = rank_numa_node_read};

static bool is_variable_name(const char *name)
{
    const char *at = name;
    while (isalnum((unsigned char)*at) || *at == '_' || (at != name && (*at == '.' || *at == '-')))
        at++;
    return at != name && *at == '\0';
}

rankrun_status value_read_variable(const assignment *given, const char *name)
{
    if (!is_variable_name(name))
        return error_set(RANKRUN_E_INVALID, "%s is not the name of a variable; use letters, digits and _",
                         text_quote(name).text);
    if (origin_given(given->ranks.origin))
        return rank_setting_add(given, (rank_setting){.kind = RANK_ENV, .name = name, .value = given->text});
    env_variable added = {given->origin, name, given->text};
    return value_append(given->config, &given->config->env, &given->config->env_count, &added, sizeof added);
}
