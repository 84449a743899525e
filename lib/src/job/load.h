/* Fills new memory with tensors, on any device. The launcher's model and a process's own bundles are both made here. */
#pragma once

#include "format/read.h"

/* What the memory is to hold. */
typedef struct {
    contents contents; /* its size, and the pieces that are in memory or in another segment */

    /* Optional: groups to read from a checkpoint's files, as checkpoint_read() takes them. */
    const checkpoint *files;
    const table *table;
    const uint64_t *group_offsets;

    /* Optional, with `files`: called with the host memory before it is filled, and with the context of `contents`. */
    void (*place_pages)(void *base, uint64_t size_bytes, void *context);
} load_source;

const backend *backend_for(const device_id *device);

/* As a back end's publish() and allocate(). */
rankrun_status load_segment(const load_source *source, rankrun_policy policy, const device_id *device, segment *result);
rankrun_status load_private(const load_source *source, const device_id *device, region *result);
