/* The requests that a client makes of the GPU owner. All clients share one socket, the allocator socket, so each
 * request brings a socket of its own for the reply. */
#pragma once

#include "cuda/cuda.h"

typedef enum {
    ALLOCATOR_ALLOCATE = 2, /* an uninitialised segment, for the client to fill */
    ALLOCATOR_UPLOAD = 3,   /* a segment from files. Descriptors: a memfd of allocator_range, and each file */
    ALLOCATOR_COPY = 4      /* a segment from a part of another. Descriptor: that one's */
} allocator_operation;

enum {
    ALLOCATOR_FIRST_FILE = 2 /* among an upload's descriptors */
};

/* The reply's socket is the first descriptor. */
typedef struct {
    uint32_t version;
    uint32_t operation;
    uint32_t policy;
    uint32_t range_count; /* ALLOCATOR_UPLOAD; with none, there are no further descriptors */
    device_id device;
    uint64_t size_bytes;
    uint64_t offset_bytes; /* ALLOCATOR_COPY, as is `original` */
    segment_info original;
} allocator_request;

typedef struct {
    uint64_t offset_bytes;
    uint64_t size_bytes;
    uint64_t file_offset_bytes;
    uint64_t file; /* among the request's files */
} allocator_range;

/* Any number of these may come before the reply to an upload. */
typedef struct {
    uint64_t more_bytes;
} allocator_progress;

/* On success it carries the segment's descriptor. */
typedef struct {
    uint32_t version;
    uint32_t status;
    segment_info info;
    char failure[1024];
} allocator_reply;

rankrun_status allocator_allocate(uint64_t size_bytes, rankrun_policy policy, const device_id *device, segment *result);

/* Whether every piece is of a file. There may be up to GPU_MAX_FILES of those. */
bool allocator_can_upload(const contents *source);
rankrun_status allocator_upload(const contents *source, rankrun_policy policy, const device_id *device,
                                segment *result);

rankrun_status allocator_copy(const segment *from, uint64_t offset_bytes, uint64_t size_bytes, rankrun_policy policy,
                              const device_id *device, segment *result);
