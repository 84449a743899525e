/* The interface between bundles and the kinds of memory that hold them: the host's, and a GPU's.
 *
 * A segment is memory that can be handed to another process. It is always one descriptor and a fixed-width
 * description, and it lives as long as a copy of that descriptor does, one in flight included: the kernel does the
 * counting. A region is a part of a segment, or private memory, at an address in this process. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "base/size.h"
#include "rankrun.h"

#define LARGEST_PAGE_BYTES (64 * KIB) /* a multiple of every page size */
#define HUGE_PAGE_BYTES (2 * MIB)

/* A device, named the same in every process: a GPU's UUID, or all zeros for the host. */
typedef struct {
    uint8_t bytes[16];
} device_id;

typedef enum {
    SEGMENT_HOST = 1,        /* a memfd */
    SEGMENT_GPU_IPC = 2,     /* a CUDA IPC handle, and a lease on the owner's allocation */
    SEGMENT_GPU_VMM = 3,     /* an allocation exported through CUDA's virtual memory API */
    SEGMENT_HOST_LEASED = 4, /* a memfd that is not sealed, but that nothing writes while this descriptor is in use */
    SEGMENT_FILE_LIST = 5, /* a checkpoint for a rank to upload; see format/export.h. Its files are the next segments */
    SEGMENT_FILE = 6
} segment_kind;

typedef struct {
    uint64_t size_bytes;
    uint32_t kind;
    uint32_t is_live; /* ranks write to it; otherwise it never changes */
    device_id device;
    uint8_t handle[64];
} segment_info;

typedef struct {
    int fd;
    segment_info info;
} segment;

typedef struct {
    void *base; /* NULL for an empty region */
    uint64_t size_bytes;
    void *state; /* the back end's own */
} region;

/* Bytes to copy in: from `memory` (on a GPU back end, a host or a device pointer), or if that is NULL from a file. */
typedef struct {
    uint64_t offset_bytes;
    uint64_t size_bytes;
    const void *memory;
    uint64_t file_offset_bytes;
    int file_fd;
} piece;

/* What new memory starts as: the pieces, in order of offset and not overlapping, with zeros between. */
typedef struct {
    uint64_t size_bytes; /* above 0 */
    const piece *pieces;
    size_t piece_count;
    void (*progress)(uint64_t more_bytes, void *context); /* optional: called from any thread */
    void *context;
} contents;

typedef struct {
    /* Between this process's device numbers and the names that all processes share. */
    rankrun_status (*identify)(int ordinal, device_id *device);
    rankrun_status (*locate)(const device_id *device, int *ordinal);

    /* Makes a segment that is to be attached under `policy`. Only a RANKRUN_SHARED one is live. */
    rankrun_status (*publish)(const contents *source, rankrun_policy policy, const device_id *device, segment *result);

    /* Gives this process a part of a segment on `device`. The offset is a multiple of the page size. The region does
     * not need `from` to stay open, unless the policy is RANKRUN_SHARED. */
    rankrun_status (*attach)(const segment *from, uint64_t offset_bytes, uint64_t size_bytes, rankrun_policy policy,
                             const device_id *device, region *result);

    /* Makes a writable region that no other process can get. */
    rankrun_status (*allocate)(const contents *source, const device_id *device, region *result);

    /* Copies from an address inside one of this back end's regions to the host. */
    rankrun_status (*read)(void *to, const void *from, size_t size_bytes);

    /* Safe in a forked child, where it affects no other process. */
    void (*detach)(region *self);
} backend;

extern const backend host_backend;

static inline bool device_is_host(const device_id *device)
{
    return memcmp(device, &(device_id){0}, sizeof *device) == 0;
}

/* Where a group of that size starts in a segment that is filled up to `end_bytes`. Groups never share a page, and a
 * large one starts on a huge page. Pure. */
static inline uint64_t segment_place_group(uint64_t end_bytes, uint64_t group_bytes)
{
    return size_round_up(end_bytes, group_bytes >= 16 * HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : LARGEST_PAGE_BYTES);
}
