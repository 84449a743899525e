/* What clients ask of the owner, and how. Each request carries a socket for its reply, so all can share one door. */
#pragma once

#include "cuda/cuda.h"

typedef enum {
    DOOR_WARM_UP = 1,  /* create the GPU's context; there is no reply */
    DOOR_ALLOCATE = 2, /* a segment of junk, for the client to fill */
    DOOR_UPLOAD = 3,   /* a segment from a file. Descriptors: a memfd of door_range, and the file */
    DOOR_COPY = 4      /* a segment from a part of another. Descriptor: that one's */
} door_verb;

/* The reply's socket is the first descriptor. */
typedef struct {
    uint32_t version;
    uint32_t verb;
    uint32_t policy;
    uint32_t range_count; /* DOOR_UPLOAD; with none, there are no further descriptors */
    device_id device;
    uint64_t size_bytes;
    uint64_t offset_bytes; /* DOOR_COPY, as is `original` */
    segment_info original;
} door_request;

typedef struct {
    uint64_t offset_bytes;
    uint64_t size_bytes;
    uint64_t file_offset_bytes;
} door_range;

/* On success it carries the segment's descriptor. */
typedef struct {
    uint32_t version;
    uint32_t status;
    segment_info info;
    char failure[1024];
} door_reply;

rankrun_status door_allocate(uint64_t size_bytes, rankrun_policy policy, const device_id *device, segment *result);

/* Every piece is of one file. */
rankrun_status door_upload(const contents *source, rankrun_policy policy, const device_id *device, segment *result);

rankrun_status door_copy(const segment *from, uint64_t offset_bytes, uint64_t size_bytes, rankrun_policy policy,
                         const device_id *device, segment *result);
