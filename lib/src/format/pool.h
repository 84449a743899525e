/* Memory for the millions of small things in a large header. It comes straight from the system, so that freeing it
 * gives it back at once and leaves no holes in the heap of a process that lives as long as the job. */
#pragma once

#include <stddef.h>

/* Blocks that never move, and are freed together. All zeros is an empty pool. */
typedef struct {
    struct pool_chunk *newest;
    char *free_start;
    size_t free_bytes;
} pool;

/* Both return NULL when memory runs out. A block is zeroed, and aligned for pointers and 64-bit numbers. */
void *pool_take(pool *self, size_t size_bytes);
char *pool_copy_text(pool *self, const char *text, size_t length);

void pool_release(pool *self);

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
