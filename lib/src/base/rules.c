/* Finds the policy that a rank's rules give each tensor. */
#include "base/rules.h"

#include <fnmatch.h>
#include <string.h>

bool rules_match(const char *pattern, const char *name)
{
    return fnmatch(pattern, name, 0) == 0;
}

size_t rules_literal_bytes(const char *pattern)
{
    return strcspn(pattern, "*?[\\");
}

/* The first tensor whose name, compared with the prefix, gives at least `order`. */
static size_t find_bound(const tensor_info *tensors, size_t count, const char *prefix, size_t prefix_bytes, int order)
{
    size_t low = 0, high = count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (strncmp(tensors[middle].name, prefix, prefix_bytes) < order)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

name_range rules_candidates(const char *pattern, const tensor_info *tensors, size_t count)
{
    size_t prefix_bytes = rules_literal_bytes(pattern);
    const char *rest = pattern + prefix_bytes;
    prefix_bytes += rest[0] == '\0'; /* a whole name is compared with its NUL */
    return (name_range){
        .first = find_bound(tensors, count, pattern, prefix_bytes, 0),
        .end = find_bound(tensors, count, pattern, prefix_bytes, 1),
        .all_match = rest[0] == '\0' || strcmp(rest, "*") == 0,
    };
}

static void apply_rule(const char *rule, const tensor_info *tensors, size_t count, uint8_t *policies)
{
    const char *pattern = rule + 1;
    name_range candidates = rules_candidates(pattern, tensors, count);
    for (size_t i = candidates.first; i < candidates.end; i++) {
        uint8_t *policy = &policies[tensors[i].owner];
        if (*policy == RANKRUN_CONFIGURED && (candidates.all_match || rules_match(pattern, tensors[i].name)))
            *policy = (uint8_t)rule[0];
    }
}

void rules_resolve(const char *rules, const tensor_info *tensors, size_t count, uint8_t *policies)
{
    memset(policies, RANKRUN_CONFIGURED, count);
    for (const char *rule = rules; *rule; rule += strlen(rule) + 1)
        apply_rule(rule, tensors, count, policies);
    for (size_t i = 0; i < count; i++) {
        uint8_t decided = policies[tensors[i].owner];
        policies[i] = decided == RANKRUN_CONFIGURED ? RANKRUN_COW : decided;
    }
}
