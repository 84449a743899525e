/* One step's state on this node, in memory: a memfd for `common`, and one for each local rank's `own`. Each holds a
 * safetensors file, which the launcher never looks into. */
#pragma once

#include "launcher_api/ipc.h"

typedef struct {
    int fd; /* -1 if the part is left out */
    uint64_t size_bytes;
} step_buffer;

typedef struct {
    int64_t number;       /* or RANKRUN_NO_STEP */
    step_buffer *buffers; /* see step_buffer_of() */
    size_t buffer_count;
    int64_t repeat;       /* how often the same number was kept just before, by which nodes tell such keeps apart */
    int other_world_size; /* if its `own` parts were kept by another number of ranks, that number */

    bool is_whole;
    bool is_restored; /* ranks may have mapped the buffers, so they must never be written again */
    bool is_on_disk;
    bool is_given_up; /* the last write of the job failed */
} kept_step;

static inline step_buffer *step_buffer_of(const kept_step *self, state_part part, int local_rank)
{
    return &self->buffers[part == PART_COMMON ? 0 : 1 + local_rank];
}

/* All zeros is one that step_close() accepts. */
rankrun_status step_open(kept_step *self, int rank_count);
void step_close(kept_step *self);

/* Makes it hold no step, ready for `number`. Its buffers stay, for their pages. */
void step_reset(kept_step *self, int64_t number);

/* Lets go of the buffers. Each is freed once no process has it. */
void step_drop_buffers(kept_step *self);

uint64_t step_size_bytes(const kept_step *self);

/* Gives it a memfd, unless it has one. Once another process has filled that, step_buffer_measure() finds its size. */
rankrun_status step_buffer_create(step_buffer *self);
void step_buffer_measure(step_buffer *self);

/* Keeps the pages that still fit. A size of 0 drops the buffer. */
rankrun_status step_buffer_resize(step_buffer *self, uint64_t size_bytes);

/* Fixes the buffers' sizes, so that ranks can map them safely, and sets `is_restored`. */
rankrun_status step_seal(kept_step *self);
