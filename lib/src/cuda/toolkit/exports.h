/* The allocations that this process has exported: the owner's, or those of a process that has no owner.
 *
 * An IPC segment's descriptor is a lease: one end of a socket pair, whose other end this process watches. The
 * allocation is freed once the last copy of the lease has closed, wherever it was. A segment of the virtual memory API
 * needs no lease, since its descriptor holds the memory. */
#pragma once

#include "cuda/toolkit/block.h"

/* Makes a segment on `device`. With no `source` it is uninitialised, for the caller to overwrite. */
rankrun_status exports_create(uint64_t size_bytes, const contents *source, rankrun_policy policy,
                              const device_id *device, segment *result);

/* The size of the allocation behind a segment of the virtual memory API, all of which has to be mapped. */
uint64_t exports_vmm_bytes(const segment_info *info);

/* The allocation behind an IPC segment, if it is this process's, which CUDA will not open; otherwise an empty block. */
block exports_find(const segment_info *info);

/* Frees what has no lease left. Returns how many allocations remain. */
size_t exports_collect(void);

/* A descriptor that is readable when there is something to collect, or -1 with errno set. Call it once, before anything
 * is exported. */
int exports_watch(void);
