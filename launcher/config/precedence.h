/* Which of several policy rules or ties wins. */
#pragma once

#include "config/config.h"

/* Within the flags, and within the file, a more specific rule wins. The first two are bits. */
typedef enum {
    NAMES_NOTHING = 0,
    NAMES_PATTERN = 1,
    NAMES_RANKS = 2,
    NAMES_BOTH = NAMES_PATTERN | NAMES_RANKS
} specificity;

specificity rule_specificity(const policy_rule *rule);

/* Sorts the rules weakest first, and drops each of the file's ties that a --tie for the same name overrides. */
rankrun_status precedence_resolve(config *self);
