/* The keeper: holds the state that this node's ranks keep, through the job's attempts.
 *
 * It has two steps. The ranks fill the older one's buffers, while the newer stays whole. A step is whole once every
 * rank has said that it has finished, so a crash at any instant leaves one. No call waits: a rank that must, asks again
 * when the control block announces a change. */
#pragma once

#include "keep/archive.h"

typedef enum {
    KEEPING_NOT_BEGUN,
    KEEPING_BEGUN, /* which it stays if its call fails or is interrupted */
    KEEPING_FINISHED
} rank_progress;

typedef struct {
    /* Set these, and then call keeper_open(). */
    const plan *plan;
    control_block *shared;  /* the current attempt's */
    bool is_under_torchrun; /* which restarts the job with a new launcher or supervisor */

    kept_step steps[KEEP_STEPS];
    int newest; /* the index of the step that is not to be overwritten, whole or not */
    archive archive;
    uint64_t call_count; /* of the keeps that all ranks have made */
    bool has_warned;

    /* The other step, while the ranks fill it. */
    bool is_filling;
    bool is_abandoned;          /* a rank has gone on to a later step, so this one will not be whole */
    int first_keeper;           /* the local rank that named its number */
    rank_progress *progress;    /* for each local rank */
    uint64_t room_bytes;        /* what memory can still take; UINT64_MAX until that is needed */
    error_message disagreement; /* the ranks have disagreed on a step, which no later call of the attempt can mend */
} keeper;

/* What a rank is to do. */
typedef struct {
    keep_result result;
    int index; /* of the step, for KEEP_BUFFERS */
    const kept_step *step;
} keeper_grant;

/* A keep_dir that cannot be used is RANKRUN_E_INVALID. Close it in every case. */
rankrun_status keeper_open(keeper *self);
void keeper_close(keeper *self);

/* Forgets the step that the last attempt did not finish. */
void keeper_begin_attempt(keeper *self);

rankrun_status keeper_begin_keep(keeper *self, int local_rank, const keep_message *request, keeper_grant *grant);
rankrun_status keeper_finish_keep(keeper *self, int local_rank);
rankrun_status keeper_restore(keeper *self, int local_rank, keeper_grant *grant);

/* For an attempt that succeeded: warns if its last step was kept by only some ranks. */
void keeper_warn_of_unfinished(const keeper *self);

/* The child that is writing or reading a step, or 0. */
static inline pid_t keeper_disk_pid(const keeper *self)
{
    return self->archive.task.pid;
}

/* Whether ranks may be waiting for a step to be read. */
static inline bool keeper_is_reading(const keeper *self)
{
    return archive_is_reading(&self->archive);
}

/* Kills that child, since there is no more time, and reports the loss. */
static inline void keeper_give_up(keeper *self)
{
    archive_give_up(&self->archive);
}

/* Call it when that child has ended. */
void keeper_note_exit(keeper *self, int wait_status);

/* For a job that is ending. Has each whole step written, the newest first, and returns whether that is over. Call it
 * after each turn of the loop. */
bool keeper_save(keeper *self);

/* The newest step in memory and on disk, for --status and --report. NULL if memory runs out. */
json_t *keeper_describe(const keeper *self);
