/* The ranks' processes in one attempt: which have started, the signals that they were sent, and how each ended. It
 * tells the lifecycle of each start and exit. */
#pragma once

#include "launcher_api/base.h"
#include "output/output.h"
#include "report/outcome.h"
#include "server/server.h"
#include "supervision/attempt.h"
#include "supervision/lifecycle.h"

typedef struct {
    /* Set these, and then call ranks_open(). */
    lifecycle *life;
    attempt *attempt;
    server *server;
    output *output;

    rank_outcome *each; /* for each local rank */
    int count;
    int started_count; /* they start in order, so this is also the next to start */
    bool is_starting;
} rank_table;

static inline bool rank_is_running(const rank_outcome *rank)
{
    return rank->pid != 0 && !rank->has_ended;
}

rankrun_status ranks_open(rank_table *self, int count);
void ranks_close(rank_table *self);

/* Forgets the last attempt's ranks. Unless `may_start`, this one has none. */
void ranks_begin_attempt(rank_table *self, bool may_start);

/* The next rank has started. */
void ranks_add(rank_table *self, pid_t pid);

/* No more ranks will start. The server answers those that did from here on. */
void ranks_end_start(rank_table *self);

/* The local rank that runs with this pid, or -1. */
int ranks_find(const rank_table *self, pid_t pid);

/* Signals each rank that runs: alone, or with its process group. */
void ranks_signal(const rank_table *self, int signal_number);
void ranks_signal_groups(const rank_table *self, int signal_number);

/* Records that the launcher is about to end them with this signal, so that they are not blamed for their exits. */
void ranks_note_stop(rank_table *self, int signal_number);

/* Returns false if `pid` is not that of a rank that runs. */
bool ranks_note_exit(rank_table *self, pid_t pid, zombie end);

/* Counts a rank whose exit the supervisor can never see as killed. */
void ranks_abandon(rank_table *self, int local_rank);

/* When the rank last wrote output or a heartbeat; or else when it started, or 0. */
int64_t ranks_last_progress_ns(const rank_table *self, int local_rank);

/* The call of rankrun's that it waits in, such as "barrier" or "recv from rank 2"; or "". */
phrase ranks_wait_text(const rank_table *self, int local_rank);
