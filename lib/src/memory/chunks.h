/* Cuts the contents of new memory into chunks, which several threads take in turn and read. */
#pragma once

#include <stdatomic.h>

#include "memory/backend.h"

#define CHUNK_BYTES HUGE_PAGE_BYTES

typedef struct {
    const contents *source; /* none of its pieces is in a GPU's memory */
    _Atomic uint64_t next_offset_bytes;
    uint64_t end_bytes;
} chunk_queue;

/* A range of the new memory, and the pieces that reach into it: at least one. */
typedef struct {
    uint64_t offset_bytes;
    uint64_t size_bytes;
    const piece *pieces;
    size_t piece_count;
} chunk;

chunk_queue chunks_of(const contents *source);

/* From the next chunk to the end of the last piece. */
uint64_t chunks_left_bytes(const chunk_queue *self);

/* Returns false when none is left. A chunk that would hold only zeros is passed over. */
bool chunks_take(chunk_queue *self, chunk *taken);

/* Leaves none for any thread to take. */
void chunks_cancel(chunk_queue *self);

/* Copies a chunk's pieces to `to`, which stands for its range, and reports the progress. */
rankrun_status chunk_read(const chunk_queue *from, const chunk *self, char *to);

/* Zeroes the rest of that range. */
void chunk_clear_gaps(const chunk *self, char *to);
