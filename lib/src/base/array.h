/* Arrays of up to millions of items. As an arena's, their memory comes straight from the system. */
#pragma once

#include <stddef.h>

/* An array that grows, and may move when it does. All zeros is an empty one. */
typedef struct {
    void *items;
    size_t count;
    size_t capacity_bytes;
} array;

/* Adds `count` items at the end and returns the first, or NULL when memory runs out. */
void *array_extend(array *self, size_t count, size_t item_bytes);

void array_free(array *self);

/* As qsort(), but one pass is enough for items that are in order already, as those of most files are. */
void sort_items(void *items, size_t count, size_t item_bytes, int (*compare)(const void *, const void *));
