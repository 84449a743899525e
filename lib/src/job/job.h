/* This process's part in the job. There is at most one. */
#pragma once

#include <pthread.h>

#include "collectives/collectives.h"
#include "job/api.h"
#include "job/control.h"
#include "job/inbox.h"
#include "job/outbox.h"
#include "job/state_image.h"

struct rankrun_job {
    int local_rank;
    _Atomic uint32_t generation; /* of the process that joined */
    _Atomic bool is_open;
    pthread_rwlock_t use_lock; /* read-locked by the calls that rankrun_finalize() must wait for */
    node_shape shape;
    control_block control_block;
    control control;
    inbox inbox;
    outbox outbox;
    collectives collectives;

    pthread_mutex_t model_lock; /* held while the model is fetched */
    bool has_taken_model;
    pthread_mutex_t store_lock; /* held from a request about a published bundle until its answer is dealt with */

    _Atomic bool is_keeping; /* a thread is in rankrun_keep() or rankrun_restore(), and may use the buffers */
    state_buffer state_buffers[KEEP_STEPS][PART_COUNT];

    /* Under process_lock(). */
    size_t references;
    bool is_leaving; /* the last reference is gone, and rankrun_finalize() has not returned */
    rankrun_bundle *model;
};

/* It is never freed, so a stale pointer to it gets an error and not a crash. */
extern rankrun_job process_job;

/* Says that `call` is not allowed in a forked child, and returns RANKRUN_E_INVALID. */
rankrun_status job_error_forked(const char *call);

/* Checks that `call` may use the control block and the sockets: the job is open, and this is the process that opened
 * it. If this succeeds, rankrun_finalize() waits for job_exit(). */
rankrun_status job_enter(rankrun_job *job, const char *call);
void job_exit(rankrun_job *job);

/* Fails if another thread has finalised meanwhile. Call it before each sleep, after reading the futex event. */
rankrun_status job_check_still_open(const rankrun_job *job);

/* Checks that a rank of the job is on this node, and gives its local rank. */
rankrun_status job_local_peer(const rankrun_job *job, int rank, int *local_rank);
