/* Growing arrays, on anonymous mappings. */
#include "base/array.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/error.h"
#include "base/size.h"

#define STEP_BYTES (256 * KIB)

void *array_extend(array *self, size_t count, size_t item_bytes)
{
    size_t used_bytes = self->count * item_bytes, needed_bytes = used_bytes + count * item_bytes;
    if (!self->items || needed_bytes > self->capacity_bytes) {
        size_t capacity_bytes = size_round_up(needed_bytes + needed_bytes / 2 + 1, STEP_BYTES);
        void *items = self->items
                          ? mremap(self->items, self->capacity_bytes, capacity_bytes, MREMAP_MAYMOVE)
                          : mmap(NULL, capacity_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (items == MAP_FAILED)
            return NULL;
        self->items = items;
        self->capacity_bytes = capacity_bytes;
    }
    self->count += count;
    return (char *)self->items + used_bytes;
}

rankrun_status array_append(array *self, const void *item, size_t item_bytes)
{
    void *added = array_extend(self, 1, item_bytes);
    if (!added)
        return error_no_memory();
    memcpy(added, item, item_bytes);
    return RANKRUN_OK;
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
            if (count * item_bytes > 16 * STEP_BYTES)
                malloc_trim(0); /* or glibc keeps qsort()'s temporary buffer */
            return;
        }
    }
}
