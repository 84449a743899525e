/* Ends the processes that are left when the ranks are gone. Many finish by themselves: a "tee" that reads a rank's
 * output, or Python's tracker of shared memory. So they get a moment, then SIGTERM, and only then SIGKILL. */
#pragma once

#include "launcher_api/base.h"
#include "supervision/loading.h"
#include "supervision/template.h"

typedef enum {
    ORPHANS_NEW,       /* their time has not started */
    ORPHANS_WAITING,   /* for them to end by themselves */
    ORPHANS_TERMINATE, /* the next sweep sends SIGTERM */
    ORPHANS_TERMINATED,
    ORPHANS_KILL
} orphans_stage;

typedef struct {
    /* Set these. */
    loop *loop;
    const lifecycle *life;
    const config *settings;
    const rank_table *ranks;
    template_process *template;
    const loading *loading;
    const gpu_owner *gpu;
    const keeper *keeper;
    bool is_subreaper;

    orphans_stage stage;
    timer stage_timer;
    timer recheck;
    int stop_signal;      /* the last that the ranks were sent */
    array graced;         /* of pid_t: those that got it and did not ignore it, and so have the ranks' whole grace */
    bool has_seen_graced; /* in this sweep */
    size_t left_count;    /* the processes that the current look through the ranks' groups has found */
} orphans;

/* Call it just before the ranks' groups get a stop signal. A wrapper such as "bash -c" dies of that at once, while the
 * program under it may be saving its work. */
void orphans_grant_grace(orphans *self, int signal_number);

/* Returns whether nothing is left; until then, call it after each turn of the loop. With `everything`, that includes a
 * template that could serve a restart. */
bool orphans_sweep(orphans *self, bool everything);
