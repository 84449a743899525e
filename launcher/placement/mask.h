/* A bitmap of CPUs or NUMA nodes, in the layout that the kernel's calls take. For lists, see config/range_set.h. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "launcher_api/base.h"

enum {
    MASK_BITS = 4096,
    MASK_WORD_BITS = sizeof(unsigned long) * CHAR_BIT
};

typedef struct {
    unsigned long words[MASK_BITS / MASK_WORD_BITS];
} id_mask;

/* A number outside [0, MASK_BITS) is in no mask, and adding it does nothing. */
void mask_add(id_mask *self, int id);
bool mask_has(const id_mask *self, int id);
int mask_count(const id_mask *self);

/* The lowest member that is at least `from`, or -1. */
int mask_next(const id_mask *self, int from);

/* From and to a list such as "0-3,8", as range_set_parse() and range_set_text() have it. */
bool mask_parse(const char *text, id_mask *result);
phrase mask_text(const id_mask *self);
