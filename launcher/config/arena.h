/* Memory that is freed all at once. An arena is a pointer that starts as NULL. Calls return NULL when memory runs out.
 */
#pragma once

#include <stddef.h>

#include "base/error.h"

typedef struct arena_block *arena;

/* The memory is zeroed. */
void *arena_allocate(arena *self, size_t size_bytes);

/* Copies that many bytes and adds a NUL. */
char *arena_copy(arena *self, const void *data, size_t size_bytes);
char *arena_format(arena *self, const char *format, ...) PRINTF_LIKE(2, 3);

/* Returns an array with the same `count` items and room for one more. It must have grown only through this call. */
void *arena_grow(arena *self, void *items, size_t count, size_t item_bytes);

void arena_free(arena *self);
