/* A queue of bytes that grows as needed. {0} is an empty one, which holds no memory. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    char *data; /* the first byte */
    size_t size_bytes;
    char *block;
    size_t capacity_bytes;
} buffer;

/* Returns false, and changes nothing, when memory runs out. */
bool buffer_append(buffer *self, const char *data, size_t size_bytes);

/* Removes bytes from the front. */
void buffer_consume(buffer *self, size_t size_bytes);

void buffer_free(buffer *self);
