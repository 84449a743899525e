/* Finds the policy that a rank's rules give each tensor. */
#include "base/rules.h"

#include <fnmatch.h>
#include <string.h>

static const char *next_rule(const char *rule)
{
    return rule + strlen(rule) + 1;
}

bool rules_match(const char *pattern, const char *name)
{
    return fnmatch(pattern, name, 0) == 0;
}

size_t rules_literal_bytes(const char *pattern)
{
    return strcspn(pattern, "*?[\\");
}

size_t rules_first_candidate(const char *pattern, const tensor_info *tensors, size_t count)
{
    size_t prefix_bytes = rules_literal_bytes(pattern), low = 0, high = count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (strncmp(tensors[middle].name, pattern, prefix_bytes) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void apply_rule(const char *rule, const tensor_info *tensors, size_t count, uint8_t *policies)
{
    const char *pattern = rule + 1;
    size_t prefix_bytes = rules_literal_bytes(pattern);
    bool prefix_decides = strcmp(pattern + prefix_bytes, "*") == 0;
    for (size_t i = rules_first_candidate(pattern, tensors, count);
         i < count && strncmp(tensors[i].name, pattern, prefix_bytes) == 0; i++) {
        uint8_t *policy = &policies[tensors[i].owner];
        if (*policy == RANKRUN_CONFIGURED && (prefix_decides || rules_match(pattern, tensors[i].name)))
            *policy = (uint8_t)rule[0];
    }
}

void rules_resolve(const char *rules, const tensor_info *tensors, size_t count, uint8_t *policies)
{
    memset(policies, RANKRUN_CONFIGURED, count);
    for (const char *rule = rules; *rule; rule = next_rule(rule))
        apply_rule(rule, tensors, count, policies);
    for (size_t i = 0; i < count; i++) {
        uint8_t decided = policies[tensors[i].owner];
        policies[i] = decided == RANKRUN_CONFIGURED ? RANKRUN_COW : decided;
    }
}
