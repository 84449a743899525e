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

/* Sorts the rules weakest first, and drops each tie of the file whose name a flag ties. */
rankrun_status precedence_settle(config *self);
