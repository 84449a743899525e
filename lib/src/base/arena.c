/* Hands out blocks from a few large chunks, and frees them all together. */
#include "base/arena.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/size.h"

#define CHUNK_BYTES (256 * KIB)
#define HEAP_CHUNK_BYTES (4 * KIB) /* most arenas need no more, and mapping so little would slow each start */

struct arena_chunk {
    struct arena_chunk *older;
    size_t size_bytes;
};

static void *allocate_chunk(size_t size_bytes)
{
    if (size_bytes == HEAP_CHUNK_BYTES)
        return calloc(1, size_bytes);
    void *mapped = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return mapped == MAP_FAILED ? NULL : mapped;
}

void *arena_allocate(arena *self, size_t size_bytes)
{
    size_bytes = size_round_up(size_bytes, sizeof(uint64_t));
    if (!self->newest || size_bytes > self->free_bytes) {
        size_t needed_bytes = sizeof(struct arena_chunk) + size_bytes;
        bool is_on_heap = !self->newest && needed_bytes <= HEAP_CHUNK_BYTES;
        size_t chunk_bytes = is_on_heap ? HEAP_CHUNK_BYTES : size_round_up(needed_bytes, CHUNK_BYTES);
        struct arena_chunk *chunk = allocate_chunk(chunk_bytes);
        if (!chunk)
            return NULL;
        *chunk = (struct arena_chunk){self->newest, chunk_bytes};
        *self = (arena){chunk, (char *)(chunk + 1), chunk_bytes - sizeof *chunk};
    }
    void *block = self->free_start;
    self->free_start += size_bytes;
    self->free_bytes -= size_bytes;
    return block;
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
    /* The capacity doubles, so an array is full exactly when its count is a power of two. */
    if (count == 0)
        return arena_allocate(self, item_bytes);
    if ((count & (count - 1)) != 0)
        return items;
    void *larger = arena_allocate(self, 2 * count * item_bytes);
    return larger ? memcpy(larger, items, count * item_bytes) : NULL;
}

void arena_free(arena *self)
{
    while (self->newest) {
        struct arena_chunk *chunk = self->newest;
        self->newest = chunk->older;
        if (chunk->size_bytes == HEAP_CHUNK_BYTES)
            free(chunk);
        else
            munmap(chunk, chunk->size_bytes);
    }
    *self = (arena){0};
}
