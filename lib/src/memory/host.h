/* Host memory that is filled in several steps, such as one for each shard of a model, before it is used. */
#pragma once

#include <sys/mman.h>

#include "memory/backend.h"

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* Linux 6.1 */
#endif

typedef struct {
    char *base; /* on a huge page's boundary, if it is large enough for one */
    uint64_t size_bytes;
    int fd; /* -1 for private memory */
} host_draft;

/* The memory starts as zeros. A draft that `is_shareable` is for host_draft_publish(), any other for
 * host_draft_keep(). */
rankrun_status host_draft_open(uint64_t size_bytes, bool is_shareable, host_draft *result);

/* Maps a memfd that exists, and may be shorter than that, for filling. The descriptor stays the caller's. */
rankrun_status host_draft_map(int fd, uint64_t size_bytes, host_draft *result);

/* Copies the pieces in, on several threads when that is worth it. */
rankrun_status host_draft_fill(host_draft *self, const contents *source);

/* Both move the memory out of the draft, which must still be closed. */
rankrun_status host_draft_publish(host_draft *self, rankrun_policy policy, segment *result);
region host_draft_keep(host_draft *self);

void host_draft_close(host_draft *self);

/* Writes pieces that are all in memory to a file. Returns false with errno set. */
bool host_write_pieces(int fd, const contents *source);
