/* Gets the model into the store in each attempt: runs the loader's process, takes the segments that it sends, and tells
 * the ranks through the control block when they may ask for the model. */
#pragma once

#include "output/output.h"
#include "process/gpu_owner.h"
#include "store/store.h"
#include "supervision/attempt.h"
#include "supervision/lifecycle.h"

typedef struct {
    /* Set these, and `socket.fd` to -1. */
    loop *loop;
    lifecycle *life;
    const attempt *attempt;
    store *bundles;
    gpu_owner *gpu;
    output *output;
    checkpoint *model;
    layout *layout;

    pid_t pid;    /* the loader's, or 0 */
    watch socket; /* open while the load is under way */
    uint64_t total_bytes;
} loading;

/* Before a restart: if the model's files have changed, lays them out again and drops the stored model. */
rankrun_status loading_refresh(loading *self, const machine *host);

/* Loads what the store lacks of the model, if the job has one. The attempt must be open. */
rankrun_status loading_start(loading *self);

/* Fails a load that is under way. The loader is left for the caller to kill. */
void loading_cancel(loading *self);

/* Call it when `self->pid` has ended. */
void loading_note_exit(loading *self, int wait_status);
