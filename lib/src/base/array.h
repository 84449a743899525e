/* Growing arrays of up to millions of items. They use mmap(), so freeing one returns its memory to the system. */
#pragma once

#include <stddef.h>

#include "rankrun.h"

/* An array that grows, and may move when it does. All zeros is an empty one. */
typedef struct {
    void *items;
    size_t count;
    size_t capacity_bytes;
} array;

/* Adds `count` items at the end and returns the first, or NULL when memory runs out. */
void *array_extend(array *self, size_t count, size_t item_bytes);

/* Adds a copy of one item. */
rankrun_status array_append(array *self, const void *item, size_t item_bytes);

void array_free(array *self);

/* As qsort(), but takes only one pass over items that are already sorted, as they are in most files. */
void sort_items(void *items, size_t count, size_t item_bytes, int (*compare)(const void *, const void *));
