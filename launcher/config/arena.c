/* Memory that is freed all at once. */
#include "config/arena.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct arena_block {
    struct arena_block *next;
    max_align_t data[];
};

void *arena_allocate(arena *self, size_t size_bytes)
{
    struct arena_block *block = calloc(1, sizeof *block + size_bytes);
    if (!block)
        return NULL;
    block->next = *self;
    *self = block;
    return block->data;
}

char *arena_copy(arena *self, const void *data, size_t size_bytes)
{
    char *copy = arena_allocate(self, size_bytes + 1);
    return copy ? memcpy(copy, data, size_bytes) : NULL;
}

char *arena_format(arena *self, const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
        return NULL;
    char *copy = arena_copy(self, text, (size_t)length);
    free(text);
    return copy;
}

void *arena_grow(arena *self, void *items, size_t count, size_t item_bytes)
{
    /* Room doubles, so an array is full exactly when its count is a power of two. */
    if (count == 0)
        return arena_allocate(self, item_bytes);
    if ((count & (count - 1)) != 0)
        return items;
    void *larger = arena_allocate(self, 2 * count * item_bytes);
    return larger ? memcpy(larger, items, count * item_bytes) : NULL;
}

void arena_free(arena *self)
{
    while (*self) {
        struct arena_block *block = *self;
        *self = block->next;
        free(block);
    }
}
