/* The template: the process that the ranks are forked from, under the fork and forkserver start methods. It may serve
 * every attempt. lib/src/job/template.c is its own side, and says how the ranks become the supervisor's children. */
#pragma once

#include <sys/stat.h>

#include "launcher_api/ipc.h"
#include "supervision/ranks.h"
#include "supervision/spawner.h"

typedef enum {
    TEMPLATE_NONE,
    TEMPLATE_STARTING, /* it has not reached its fork point */
    TEMPLATE_IDLE,
    TEMPLATE_FORKING,
    TEMPLATE_IN_WRAPPER /* it has ended with the job, and the wrapper script around it runs its remaining commands */
} template_stage;

/* A supervisor that is no subreaper cannot adopt forked ranks. The process that forked them then stays their parent,
 * and reports their exits. */
typedef enum {
    PARENT_NONE,
    PARENT_HOLDING, /* it reaps none of them, so their ids cannot be reused */
    PARENT_REAPING  /* it was told to, and the template will send a second MESSAGE_FORKS_DONE */
} rank_parent;

typedef struct {
    /* Set these, and `socket.fd` to -1. */
    loop *loop;
    lifecycle *life;
    rank_table *ranks;
    const spawner *spawner;
    bool is_subreaper;

    template_stage stage;
    rank_parent parent;
    pid_t pid;       /* of the command, which may be a wrapper; 0 once it is reaped */
    pid_t group;     /* its process group and session */
    pid_t inner_pid; /* of the process that forks */
    watch socket;
    bool is_request_due; /* the template is ready for the next order to fork, which has not been sent */
    timer retry;
    in_flight_wait stall;
    struct stat streams[3]; /* that it was started with */
    uint64_t redirected;    /* a bit for each of those that it no longer had at its fork point */
    bool has_failed;
    bool has_warned_of_threads;
} template_process;

/* Whether the user's own code runs there, and should get the ranks' signals. */
static inline bool template_runs_program(const template_process *self)
{
    return self->stage == TEMPLATE_STARTING || self->stage == TEMPLATE_IN_WRAPPER;
}

/* Takes the next step towards having all ranks, if that needs no waiting. It starts the template if there is none. */
void template_fork_ranks(template_process *self);

/* Gives that up, and kills the ranks so far, which have run nothing. */
void template_cancel_forks(template_process *self);

/* Handles the messages that have arrived. */
void template_read(template_process *self);

/* Call it when `self->pid` has ended. */
void template_note_exit(template_process *self, int wait_status);

/* Whether a wrapper around the template has commands left to run. It lets them run once every rank has succeeded. */
bool template_awaits_wrapper(template_process *self);

/* Has the ranks' parent reap them, if it holds any. That takes until `parent` is PARENT_NONE. */
void template_release_ranks(template_process *self);

/* Ends the use of this template. What is left of its processes counts as orphans from here on. */
void template_dismiss(template_process *self);
