/* Sets of small numbers, such as ranks or CPUs, written as "0", "1-3", "0,2" or "2-". */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>

#include "base/text.h"
#include "rankrun.h"

#define RANK_SET_OPEN INT_MAX /* the `last` of "2-" */

typedef struct {
    int first;
    int last;
} rank_range;

/* The ranges are sorted, and no two overlap or touch. {0} is the empty set. */
typedef struct {
    rank_range *ranges;
    size_t count;
    int highest_named; /* the highest number that was written out: 3 for "1-3", 2 for "2-" */
} rank_set;

/* Empty text is an error. After a failure the set is empty. */
rankrun_status rank_set_parse(const char *text, rank_set *set);
void rank_set_free(rank_set *set);

bool rank_set_contains(const rank_set *set, int number);

/* Orders sets; 0 means that they have the same members. */
int rank_set_compare(const rank_set *a, const rank_set *b);

/* The whole set, in a form that rank_set_parse() reads. */
void rank_set_print(const rank_set *set, FILE *out);

/* The same for a message, with its end left out if it is long. */
phrase rank_set_text(const rank_set *set);
