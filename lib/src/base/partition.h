/* Sorts numbered items into parts: tensors into groups, or ranks into classes. Parts are numbered in order of their
 * first items. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "rankrun.h"

/* For when one key says which part each item is in. Replaces each key, all below `key_count`, with its part. */
rankrun_status partition_by_key(uint32_t *keys, size_t item_count, size_t key_count, size_t *part_count);

/* For when the parts come from many splits, each of which costs only as much as the items that it marks.
 * All zeros is one that partition_free() accepts. */
typedef struct {
    size_t item_count;
    size_t part_count;
    uint32_t *part_of;    /* for each item */
    uint32_t *first_item; /* of each part, after partition_finish() */

    struct part *parts;
    bool *is_marked;
    uint32_t *marked;
    size_t marked_count;
} partition;

/* All items start in one part. */
rankrun_status partition_create(size_t item_count, partition *result);

void partition_mark(partition *self, size_t item);

/* Divides each part into its marked and its other items, and clears the marks. */
void partition_split(partition *self);

/* Numbers the parts. No split may follow. */
void partition_finish(partition *self);

void partition_free(partition *self);
