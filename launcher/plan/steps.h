/* A budget for the work that multiplies rules by ranks or by tensors, so that no config can keep the launcher busy for
 * long. It is counted in steps of about a nanosecond, not in time, so that a config is accepted on every machine or on
 * none. */
#pragma once

#include <stdint.h>

#include "config/faults.h"

enum {
    STEPS_MAX = 1200000000
};

/* Takes `steps` from the budget, and tells whether it had them. One that ran out stays below 0. */
static inline bool steps_spend(int64_t *steps_left, uint64_t steps)
{
    *steps_left = *steps_left < 0 || steps > (uint64_t)*steps_left ? -1 : *steps_left - (int64_t)steps;
    return *steps_left >= 0;
}

/* For when the budget has run out. Returns RANKRUN_E_INVALID. */
static inline rankrun_status steps_refuse(faults *found, origin where)
{
    faults_add(found, where,
               "the rules take too long to apply to the ranks and the tensors; use fewer rules, and simpler patterns "
               "that start as the tensors' names do");
    return RANKRUN_E_INVALID;
}
