/* One part of a rank's state, as the safetensors file that it becomes in one of the launcher's buffers. */
#pragma once

#include "format/compose.h"
#include "format/table.h"
#include "job/api.h"
#include "memory/host.h"

/* All zeros is a part that is left out. */
typedef struct {
    const state_source *source;
    table layout;
    file_plan plan;
    size_t *spec_of; /* for each tensor of the layout, its index among the source's specs */
} state_image;

/* A buffer stays mapped from one keep to the next, which spares the page faults. All zeros is none. */
typedef struct {
    host_draft mapping;
    uint64_t inode;
} state_buffer;

/* It copies nothing yet. `source` may be NULL. Free the result in every case. */
rankrun_status state_image_plan(const state_source *source, state_image *result);
void state_image_free(state_image *self);

/* Copies the part into a memfd of its size, through `buffer`, which is mapped anew unless it has that memfd. */
rankrun_status state_image_write(const state_image *self, int fd, state_buffer *buffer);

void state_buffer_close(state_buffer *self);

/* Opens a memfd that holds such a file, and will never change, as a cow bundle. It does not take the descriptor. */
rankrun_status state_image_open(int fd, uint64_t size_bytes, rankrun_bundle **bundle);
