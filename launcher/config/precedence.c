/* Decides which of several policy rules or ties wins. */
#include "config/precedence.h"

#include <string.h>

#include "launcher_api/base.h"

enum {
    STRENGTH_OF_FLAG = NAMES_BOTH + 1,
    STRENGTH_MOST = STRENGTH_OF_FLAG + NAMES_BOTH
};

specificity rule_specificity(const policy_rule *rule)
{
    return (rule->pattern ? NAMES_PATTERN : NAMES_NOTHING) | (rule->ranks.set.count > 0 ? NAMES_RANKS : NAMES_NOTHING);
}

static int rule_strength(const policy_rule *rule)
{
    return (rule->origin.kind == ORIGIN_FLAG ? STRENGTH_OF_FLAG : 0) + (int)rule_specificity(rule);
}

static rankrun_status rules_sort(config *self)
{
    policy_rule *sorted = arena_allocate(&self->arena, self->rule_count * sizeof *sorted);
    if (!sorted)
        return error_no_memory();
    size_t count = 0;
    for (int strength = 0; strength <= STRENGTH_MOST; strength++) {
        for (size_t i = 0; i < self->rule_count; i++) {
            if (rule_strength(&self->rules[i]) == strength)
                sorted[count++] = self->rules[i];
        }
    }
    self->rules = sorted;
    return RANKRUN_OK;
}

/* The flags' ties come first in the list. */
static bool tie_is_overridden(const config *self, const tensor_tie *tie)
{
    for (const tensor_tie *other = self->ties; other < tie && other->origin.kind > tie->origin.kind; other++) {
        if (strcmp(other->name, tie->name) == 0)
            return true;
    }
    return false;
}

rankrun_status precedence_resolve(config *self)
{
    size_t kept = 0;
    for (size_t i = 0; i < self->tie_count; i++) {
        if (!tie_is_overridden(self, &self->ties[i]))
            self->ties[kept++] = self->ties[i];
    }
    self->tie_count = kept;
    return rules_sort(self);
}
