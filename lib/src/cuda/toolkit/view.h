/* Views: GPU memory at an address in this process, whichever way it got there. */
#pragma once

#include "cuda/toolkit/block.h"
#include "cuda/toolkit/handles.h"

typedef struct {
    char *base;
    block memory;        /* allocated or mapped by this process, or empty */
    open_handle *handle; /* or NULL */
} view;

/* Maps a whole segment for GPU `ordinal`, which is current. CUDA IPC has no read-only form, so only a segment of the
 * virtual memory API obeys `is_writable`. */
rankrun_status view_open(const segment *from, int ordinal, bool is_writable, view *result);

/* Needs the same GPU current, with no work left on the memory. An empty view is ignored. */
void view_close(view *self);

/* Copies a part of a segment to a new one that this process exports, on any GPU. The two need no peer access. */
rankrun_status view_export_copy(const segment *from, uint64_t offset_bytes, uint64_t size_bytes, rankrun_policy policy,
                                const device_id *device, segment *result);
