/* The keeper: holds the state that this node's ranks keep, through the job's attempts.
 *
 * It has two steps. The ranks fill the older one's buffers, while the newer stays whole. A step is whole once every
 * rank has said that it has finished, so a crash at any instant leaves one. No call waits: a rank that must, asks again
 * when the control block announces a change. */
#pragma once

#include "keep/archive.h"

typedef enum {
    KEEPING_NOT_BEGUN,
    KEEPING_BEGUN,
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
    uint64_t whole_count; /* of all that the ranks have kept */
    bool has_warned;

    /* The other step, while the ranks fill it. */
    bool is_filling;
    int first_keeper;        /* the local rank that named its number */
    rank_progress *progress; /* for each local rank */
    uint64_t room_bytes;     /* what memory can still take; UINT64_MAX until that is needed */
    error_message quarrel;   /* the ranks have disagreed on a step, which no later call of the attempt can mend */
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

/* Call it when `archive.task.pid` has ended. */
void keeper_note_exit(keeper *self, int wait_status);

/* For a job that is ending. Has each whole step written, the newest first, and returns whether that is over. Call it
 * after each turn of the loop. */
bool keeper_save(keeper *self);

/* The newest step in memory and on disk, for --status and --report. NULL if memory runs out. */
json_t *keeper_describe(const keeper *self);
