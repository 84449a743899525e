/* Sets of ranks, CPUs or nodes as lists of ranges, and their text form: "0", "1-3", "0,2" or "2-". */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>

#include "launcher_api/base.h"

#define RANGE_OPEN INT_MAX /* the `last` of "2-" */

typedef struct {
    int first;
    int last;
} id_range;

/* The ranges are sorted, and no two overlap or touch. {0} is the empty set. */
typedef struct {
    id_range *ranges;
    size_t count;
    int highest_named; /* the highest number that was written out: 3 for "1-3", 2 for "2-" */
} range_set;

/* The ranges are allocated from `memory`. Empty text is an error. A failure leaves `set` alone. */
rankrun_status range_set_parse(arena *memory, const char *text, range_set *set);

/* Adds a number that is above all members. The caller supplies `ranges`: N/2 of them, rounded up, hold any set that is
 * drawn from N consecutive numbers. */
void range_set_append(range_set *set, int number);

bool range_set_contains(const range_set *set, int number);

/* Orders sets; 0 means that they have the same members. */
int range_set_compare(const range_set *a, const range_set *b);

/* The whole set, in a form that range_set_parse() reads. */
void range_set_print(const range_set *set, FILE *out);

/* The same for a message, with its end left out if it is long. */
phrase range_set_text(const range_set *set);
