/* Masks of CPUs or nodes, written as lists. */
#pragma once

#include "config/range_set.h"
#include "placement/mask.h"
#include "support/harness.h"

/* `list` is like "0-3,8", or empty. */
static inline id_mask mask_of(const char *list)
{
    arena memory = {0};
    range_set set = {0};
    if (*list)
        assert_ok(range_set_parse(&memory, list, &set));
    id_mask mask = {0};
    for (int id = 0; id < MASK_BITS; id++)
        if (range_set_contains(&set, id))
            mask_add(&mask, id);
    arena_free(&memory);
    return mask;
}
