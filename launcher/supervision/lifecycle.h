/* The life of a job as a pure state machine: events go in, and orders come out for the supervisor to carry out.
 *
 *   RUNNING -> [SETTLING] -> [INSPECTING] -> [STOPPING] -> [KILLING] -> SWEEPING -> DRAINING -> [SAVING] -> DONE
 *      ^--------------------------------------- restart --------------------------------'
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "launcher_api/ipc.h"

typedef enum {
    PHASE_RUNNING,
    PHASE_SETTLING,   /* a rank failed because a peer had left, and that peer may be about to tell why */
    PHASE_INSPECTING, /* something has timed out, so the ranks' stacks are taken before they are stopped */
    PHASE_STOPPING,   /* the ranks have been signalled, and have their grace */
    PHASE_KILLING,
    PHASE_SWEEPING, /* the ranks are gone; what they left is being ended */
    PHASE_DRAINING, /* their output is being written */
    PHASE_SAVING,   /* the state that they kept is being written to disk */
    PHASE_DONE
} lifecycle_phase;

/* Why a rank failed. Of the kinds that occur, the one listed first counts, and its first failure decides the job's
 * status. */
typedef enum {
    BLAME_OWN,
    BLAME_UNSURE, /* only what it printed says that a peer was gone */
    BLAME_PEER_GONE,
    BLAME_SIGNALLED, /* the launcher had told it to stop */
    BLAME_NONE
} lifecycle_blame;

enum {
    AWAIT_NONE = -1,
    AWAIT_ANY = -2 /* it is not known which peer the rank missed */
};

typedef enum {
    EVENT_RANK_STARTED,
    EVENT_ALL_STARTED, /* and nothing else is to run in this attempt */
    EVENT_RANK_EXITED, /* rank, status, blame, the times; in `awaited`, the peer that it missed if that still runs */
    EVENT_FAILED,      /* status: the program failed outside any rank, or stalled, which a restart may mend */
    EVENT_BROKEN,      /* status: the launcher cannot carry the job on */
    EVENT_STOP,        /* signal: the launcher was told to stop */
    EVENT_KILL,        /* signal: the same, at once */
    EVENT_TIMEOUT,
    EVENT_TIMER,
    EVENT_INSPECTED,
    EVENT_READER_GONE, /* nobody reads the job's output, so a restart is of no use */
    EVENT_SWEPT,
    EVENT_DRAINED,
    EVENT_SAVED
} lifecycle_event_kind;

typedef struct {
    lifecycle_event_kind kind;
    int rank;
    int status;
    lifecycle_blame blame;
    int awaited;
    int signal;
    int64_t failed_ns;
    bool is_timed;      /* the rank itself told that time. Others failed in the order of their exits */
    bool has_timed_out; /* it gave up waiting for another process, which is more likely to be at fault */
} lifecycle_event;

typedef enum {
    TIMER_UNCHANGED,
    TIMER_OFF,
    TIMER_SETTLE,
    TIMER_GRACE,
    TIMER_DRAIN,
    TIMER_SAVE
} lifecycle_timer;

typedef struct {
    bool start_attempt;
    bool inspect; /* EVENT_INSPECTED is to follow */
    int signal;   /* for every rank that runs, with its process group; or 0 */
    lifecycle_timer timer;
    bool end_attempt;
} lifecycle_orders;

typedef struct {
    lifecycle_phase phase;
    int max_restarts;
    bool must_save;   /* set it after lifecycle_begin(), for a job with a keep_dir */
    int attempt;      /* from 0 */
    int running;      /* ranks */
    bool is_starting; /* until EVENT_ALL_STARTED */
    bool is_in_grace;
    bool wants_stacks;
    int awaited; /* while settling: the rank whose exit may explain the failure */

    /* This attempt's first failure. */
    lifecycle_blame blame;
    int failed_rank;
    int failed_status;
    int64_t failed_ns;
    char error[ERROR_TEXT_BYTES]; /* the first that was no rank's, or "" */

    /* What ends the job for good. */
    int stop_signal;
    bool is_hurried; /* nothing is to be waited for */
    bool is_overdue; /* the timeout has passed */
    bool timed_out;  /* and the job had not failed for good by then */
    int broken_status;
    bool reader_gone;

    lifecycle_orders orders;
} lifecycle;

/* Orders the first attempt. */
void lifecycle_begin(lifecycle *self, int max_restarts);
void lifecycle_step(lifecycle *self, lifecycle_event event);

/* For an event that has nothing but its kind. */
void lifecycle_tell(lifecycle *self, lifecycle_event_kind kind);

/* EVENT_BROKEN and EVENT_FAILED, with this thread's last error as the reason. */
void lifecycle_break(lifecycle *self, int exit_status);
void lifecycle_fail(lifecycle *self, int exit_status);

/* What has been ordered since the last call. */
lifecycle_orders lifecycle_take_orders(lifecycle *self);
bool lifecycle_has_orders(const lifecycle *self);

/* Whether a start that is under way is still to be left alone. */
bool lifecycle_keeps_start(const lifecycle *self);

/* Whether a signal or the timeout has told the job to end. */
bool lifecycle_is_cut_short(const lifecycle *self);

/* Whether what the ranks have kept should go to disk now, since no further attempt will restore it. */
bool lifecycle_wants_save(const lifecycle *self);

/* Whether the restarts are used up. */
bool lifecycle_is_last_attempt(const lifecycle *self);

/* Whether another attempt follows this one, as things stand. */
bool lifecycle_will_restart(const lifecycle *self);

int lifecycle_exit_status(const lifecycle *self);
