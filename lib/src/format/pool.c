/* Pools and growing arrays, on anonymous mappings. */
#include "format/pool.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/size.h"

#define CHUNK_BYTES (256 * KIB)

struct pool_chunk {
    struct pool_chunk *older;
    size_t size_bytes;
};

static void *map_zeros(size_t size_bytes)
{
    return mmap(NULL, size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

void *pool_take(pool *self, size_t size_bytes)
{
    size_bytes = size_round_up(size_bytes, sizeof(uint64_t));
    if (!self->newest || size_bytes > self->free_bytes) {
        size_t chunk_bytes = size_round_up(sizeof(struct pool_chunk) + size_bytes, CHUNK_BYTES);
        struct pool_chunk *chunk = map_zeros(chunk_bytes);
        if (chunk == MAP_FAILED)
            return NULL;
        *chunk = (struct pool_chunk){self->newest, chunk_bytes};
        *self = (pool){chunk, (char *)(chunk + 1), chunk_bytes - sizeof *chunk};
    }
    void *block = self->free_start;
    self->free_start += size_bytes;
    self->free_bytes -= size_bytes;
    return block;
}

char *pool_copy_text(pool *self, const char *text, size_t length)
{
    char *copy = pool_take(self, length + 1);
    return copy ? memcpy(copy, text, length) : NULL;
}

void pool_release(pool *self)
{
    while (self->newest) {
        struct pool_chunk *chunk = self->newest;
        self->newest = chunk->older;
        munmap(chunk, chunk->size_bytes);
    }
    *self = (pool){0};
}

void *array_extend(array *self, size_t count, size_t item_bytes)
{
    size_t used_bytes = self->count * item_bytes, needed_bytes = used_bytes + count * item_bytes;
    if (!self->items || needed_bytes > self->capacity_bytes) {
        size_t capacity_bytes = size_round_up(needed_bytes + needed_bytes / 2 + 1, CHUNK_BYTES);
        void *items = self->items ? mremap(self->items, self->capacity_bytes, capacity_bytes, MREMAP_MAYMOVE)
                                  : map_zeros(capacity_bytes);
        if (items == MAP_FAILED)
            return NULL;
        self->items = items;
        self->capacity_bytes = capacity_bytes;
    }
    self->count += count;
    return (char *)self->items + used_bytes;
}

void array_free(array *self)
{
    if (self->items)
        munmap(self->items, self->capacity_bytes);
    *self = (array){0};
}

void sort_items(void *items, size_t count, size_t item_bytes, int (*compare)(const void *, const void *))
{
    for (size_t i = 1; i < count; i++) {
        const char *item = (const char *)items + i * item_bytes;
        if (compare(item - item_bytes, item) > 0) {
            qsort(items, count, item_bytes, compare);
            if (count * item_bytes > 16 * CHUNK_BYTES)
                malloc_trim(0); /* glibc would keep the sort's work space */
            return;
        }
    }
}
