/* The torchrun that holds a rendezvous for this node, and the one worker that it starts. */
#pragma once

#include <sys/types.h>

#include "placement/cluster.h"
#include "process/caller.h"

/* The worker is rankrun with this as its only argument. It starts nothing, so it cannot come to run torchrun again. */
#define TORCHRUN_WORKER_FLAG "--rendezvous-worker"

typedef struct {
    pid_t pid;       /* the caller reaps it, and then sets this to 0 */
    int wait_status; /* and this */
    int socket_fd;   /* readable when a worker has started. Its other end is the stdin of torchrun and the workers */
    int output_fd;   /* a memory file with what torchrun has printed; -1 under -v, which shows that */
} torchrun;

/* Adds a fault if the job needs a rendezvous, and its interpreter has no torch. */
void torchrun_check(const cluster *place, faults *found);

/* Call torchrun_close() in every case. */
rankrun_status torchrun_start(torchrun *self, const config *settings, const cluster *place, const caller_state *caller);

/* Takes a worker's report. The worker exits with the byte that is sent to `*worker_fd`, or when that is closed. False
 * if there is none. */
bool torchrun_accept(torchrun *self, cluster_round *round, int *worker_fd);

/* Says that torchrun has ended too soon, with its last lines, and returns the first sentence of that. */
phrase torchrun_say_failure(const torchrun *self);

void torchrun_close(torchrun *self);

/* The worker's main(). */
int torchrun_worker_run(void);
