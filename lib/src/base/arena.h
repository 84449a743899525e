/* Memory for many small things, such as the millions in a large header. It comes straight from the system, so that
 * freeing it gives it back at once and leaves no holes in the heap of a process that lives as long as the job. */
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

/* Copies that many bytes and adds a NUL. */
char *arena_copy(arena *self, const void *data, size_t size_bytes);
char *arena_format(arena *self, const char *format, ...) PRINTF_LIKE(2, 3);

/* Returns an array with the same `count` items and room for one more. It must have grown only through this call. */
void *arena_grow(arena *self, void *items, size_t count, size_t item_bytes);

void arena_free(arena *self);
