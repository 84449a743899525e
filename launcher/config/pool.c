/* Memory that is freed all at once. */
#include "config/pool.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct pool_block {
    struct pool_block *next;
    max_align_t data[];
};

void *pool_allocate(pool *self, size_t size_bytes)
{
    struct pool_block *block = calloc(1, sizeof *block + size_bytes);
    if (!block)
        return NULL;
    block->next = *self;
    *self = block;
    return block->data;
}

char *pool_copy(pool *self, const void *data, size_t size_bytes)
{
    char *copy = pool_allocate(self, size_bytes + 1);
    return copy ? memcpy(copy, data, size_bytes) : NULL;
}

char *pool_format(pool *self, const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
        return NULL;
    char *copy = pool_copy(self, text, (size_t)length);
    free(text);
    return copy;
}

void *pool_grow(pool *self, void *items, size_t count, size_t item_bytes)
{
    /* Room doubles, so an array is full exactly when its count is a power of two. */
    if (count == 0)
        return pool_allocate(self, item_bytes);
    if ((count & (count - 1)) != 0)
        return items;
    void *larger = pool_allocate(self, 2 * count * item_bytes);
    return larger ? memcpy(larger, items, count * item_bytes) : NULL;
}

void pool_free(pool *self)
{
    while (*self) {
        struct pool_block *block = *self;
        *self = block->next;
        free(block);
    }
}
