/* Memory that is freed all at once. A pool is a pointer that starts as NULL. Calls return NULL when memory runs out. */
#pragma once

#include <stddef.h>

#include "base/error.h"

typedef struct pool_block *pool;

/* The memory is zeroed. */
void *pool_allocate(pool *self, size_t size_bytes);

/* Copies that many bytes and adds a NUL. */
char *pool_copy(pool *self, const void *data, size_t size_bytes);
char *pool_format(pool *self, const char *format, ...) PRINTF_LIKE(2, 3);

/* Returns an array with the same `count` items and room for one more. It must have grown only through this call. */
void *pool_grow(pool *self, void *items, size_t count, size_t item_bytes);

void pool_free(pool *self);
