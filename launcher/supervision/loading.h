/* Fills the store in each attempt, one bundle at a time: the model first, and then each that is published. It runs the
 * loader's process, takes the segments that it sends, and tells the ranks through the control block when to ask. */
#pragma once

#include "output/output.h"
#include "process/gpu_owner.h"
#include "store/publications.h"
#include "supervision/attempt.h"
#include "supervision/lifecycle.h"

typedef struct {
    /* Set these, and `socket.fd` to -1. */
    loop *loop;
    lifecycle *life;
    const attempt *attempt;
    store *bundles;
    publications *published;
    gpu_owner *gpu;
    output *output;
    checkpoint *model;
    layout *layout;

    pid_t pid;    /* the loader's, or 0 */
    watch socket; /* that it sends on */

    /* The load that is under way. */
    store_entry *entry;       /* NULL if there is none */
    publication *publication; /* NULL for the model */
    uint64_t total_bytes;
    int64_t started_ns;

    int64_t heard_ns; /* when any loader last reported progress, or 0 */
} loading;

/* Before a restart: if the model's files have changed, lays them out again and drops the stored model. */
rankrun_status loading_refresh(loading *self, const machine *host);

/* Loads what the store lacks of the model, if the job has one. The attempt must be open. */
rankrun_status loading_start(loading *self);

/* Goes on to the published bundles, unless the loader is at work. */
void loading_continue(loading *self);

/* Fails a load that is under way. The loader is left for the caller to kill. */
void loading_cancel(loading *self);

/* Call it when `self->pid` has ended. */
void loading_note_exit(loading *self, int wait_status);
