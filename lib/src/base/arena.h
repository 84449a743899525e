/* An allocator for many small blocks, such as the millions of names in a large header. Past the first few it uses
 * mmap(), so freeing it returns the memory to the system at once, and does not fragment the heap of a long-lived
 * process. */
#pragma once

#include <stddef.h>

#include "base/error.h"

/* Blocks that never move, and are freed together. All zeros is an empty arena. */
typedef struct {
    struct arena_chunk *newest;
    char *free_start;
    size_t free_bytes;
} arena;

/* These return NULL when memory runs out. A block is zeroed, and aligned for pointers and 64-bit numbers. */
void *arena_allocate(arena *self, size_t size_bytes);

/* Copies `size_bytes` bytes and adds a NUL. */
char *arena_copy(arena *self, const void *data, size_t size_bytes);
char *arena_format(arena *self, const char *format, ...) PRINTF_LIKE(2, 3);

/* Returns an array with the same `count` items and room for one more. `items` must come from this function,
 * unless `count` is 0. */
void *arena_grow(arena *self, void *items, size_t count, size_t item_bytes);

void arena_free(arena *self);
