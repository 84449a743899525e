/* Matches names against a pattern, and counts each match against a budget of steps. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#include "plan/steps.h"

typedef struct {
    const char *pattern;
    uint64_t pass_steps; /* for reading it once */
    bool has_bracket;
    uint32_t retry_steps[UCHAR_MAX + 1]; /* for what follows a "*" to be tried where a name has that byte */
    uint32_t any_retry_steps;            /* the same, at every byte */
} matcher;

void matcher_init(matcher *self, const char *pattern);

/* False too if the budget does not cover the longest that the match could take. */
bool matcher_matches(const matcher *self, const char *name, int64_t *steps_left);
