/* Matches names against a pattern, and pays for each match out of an allowance of steps. A step is about a nanosecond.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Takes `steps` from the allowance, and tells whether it had them. One that ran out stays below 0. */
static inline bool steps_spend(int64_t *steps_left, uint64_t steps)
{
    *steps_left = *steps_left < 0 || steps > (uint64_t)*steps_left ? -1 : *steps_left - (int64_t)steps;
    return *steps_left >= 0;
}

typedef struct {
    const char *pattern;
    uint64_t pass_steps; /* for reading it once */
    bool has_bracket;
    uint32_t retry_steps[UCHAR_MAX + 1]; /* for what follows a "*" to be tried where a name has that byte */
    uint32_t any_retry_steps;            /* the same, at every byte */
} matcher;

void matcher_init(matcher *self, const char *pattern);

/* False too if the allowance does not cover the longest that the match could take. */
bool matcher_matches(const matcher *self, const char *name, int64_t *steps_left);
