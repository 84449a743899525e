/* A queue of bytes that grows as needed. */
#include "output/buffer.h"

#include <stdlib.h>
#include <string.h>

enum {
    LEAST_CAPACITY_BYTES = 64
};

static bool make_room(buffer *self, size_t needed_bytes)
{
    /* The spare half keeps the cost of moving bytes to the front in proportion to what is appended. */
    size_t wanted_bytes = needed_bytes + needed_bytes / 2 + LEAST_CAPACITY_BYTES;
    size_t offset_bytes = self->block ? (size_t)(self->data - self->block) : 0;
    if (self->block && offset_bytes + needed_bytes <= self->capacity_bytes)
        return true;
    if (!self->block || wanted_bytes > self->capacity_bytes) {
        char *grown = realloc(self->block, wanted_bytes);
        if (!grown)
            return false;
        self->block = grown;
        self->capacity_bytes = wanted_bytes;
    }
    self->data = memmove(self->block, self->block + offset_bytes, self->size_bytes);
    return true;
}

bool buffer_append(buffer *self, const char *data, size_t size_bytes)
{
    if (size_bytes == 0)
        return true;
    if (!make_room(self, self->size_bytes + size_bytes))
        return false;
    memcpy(self->data + self->size_bytes, data, size_bytes);
    self->size_bytes += size_bytes;
    return true;
}

void buffer_consume(buffer *self, size_t size_bytes)
{
    self->size_bytes -= size_bytes;
    self->data = self->size_bytes > 0 ? self->data + size_bytes : self->block;
}

void buffer_free(buffer *self)
{
    free(self->block);
    *self = (buffer){0};
}
