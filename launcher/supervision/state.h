/* The supervisor's state, which its parts share, and what each part does with it. The parts turn what happens into
 * events for the lifecycle; supervisor.c alone carries out the lifecycle's orders. */
#pragma once

#include <sys/stat.h>

#include "io/loop.h"
#include "ipc/control_block.h"
#include "ipc/in_flight.h"
#include "ipc/link.h"
#include "load/depot.h"
#include "load/setup.h"
#include "output/output.h"
#include "process/child.h"
#include "report/record.h"
#include "supervision/controller.h"
#include "supervision/guardian.h"
#include "supervision/lifecycle.h"
#include "supervision/spool.h"

typedef struct supervisor supervisor;

/* The supervisor keeps both ends: one for senders that come later, and one to empty it when the rank is gone. */
typedef struct {
    int read_fd;
    int write_fd;
} inbox_ends;

/* What the supervisor holds for one rank of this attempt. */
typedef struct {
    supervisor *owner;
    int local_rank;
    watch control;
    watch lifeline; /* all zeros, unless the program is under a wrapper */
    int error_file_fd;
    bool wants_model;
    bool has_inbox; /* not until somebody sends to it */
    inbox_ends inbox;
} rank_link;

typedef enum {
    TEMPLATE_NONE,
    TEMPLATE_STARTING, /* it has not reached its fork point */
    TEMPLATE_IDLE,
    TEMPLATE_FORKING,
    TEMPLATE_WRAPPING_UP /* it has ended with the job, and its wrapper runs its remaining commands */
} template_stage;

/* With no subreaper, the process that forked the ranks stays their parent, and reports their exits. */
typedef enum {
    CUSTODY_NONE,
    CUSTODY_HELD,     /* it reaps none of them */
    CUSTODY_RELEASING /* it was told to, and the template will send a second MESSAGE_FORKS_DONE */
} rank_custody;

typedef struct {
    template_stage stage;
    pid_t pid;       /* of the command, which may be a wrapper; 0 once it is reaped */
    pid_t group;     /* its process group and session */
    pid_t inner_pid; /* of the process that forks */
    watch socket;
    bool is_due; /* the next request has yet to be sent */
    bool has_failed;
    rank_custody custody;
    timer retry;
    in_flight_wait stall;
    struct stat streams[3]; /* that it was started with */
    uint64_t redirected;    /* a bit for each of those that it no longer had at its fork point */
} template_link;

typedef enum {
    ORPHANS_NEW,
    ORPHANS_QUIET,
    ORPHANS_TERMINATE,
    ORPHANS_TERMINATED,
    ORPHANS_KILL
} orphan_stage;

typedef struct {
    orphan_stage stage;
    bool has_seen_graced;
    timer timer;
    timer recheck;
    pid_t *graced; /* got the stop signal, and did not ignore it */
    size_t graced_count;
} orphanage;

struct supervisor {
    setup *job;
    const plan *plan;
    const guardian *front;
    lifecycle life;
    controller controller;
    loop loop;
    output *output;
    record *record;
    char run_id[256];
    char error[ERROR_TEXT_BYTES]; /* the first failure of the launcher's own */

    watch signals;
    watch guardian_line;
    timer phase_timer;
    timer timeout;

    /* Each child finds its socket under the number of `link_fd`, which is low however many ranks there are. */
    int null_fd;
    int link_fd;

    int exception_log_fd; /* where Python ranks record their uncaught exceptions */

    /* This attempt. */
    control_block control_block;
    spool spool;
    rank_link *links;
    rank_outcome *ranks;
    int control_block_fd;
    int started_count;
    int master_port;
    int port_claim_fd;
    int64_t started_ns;
    int64_t oom_kills;

    orphanage orphans;
    template_link template;
    depot depot;
    watch loader_socket;
    uint64_t load_bytes;
    pid_t loader_pid;
    pid_t owner_pid;
    int allocator_fd;

    bool is_starting;
    bool is_suspended;
    bool has_warned_of_binding;
    bool has_warned_of_stall;
    bool has_warned_of_threads;
};

static inline void supervisor_note(supervisor *self, lifecycle_event_kind kind)
{
    lifecycle_step(&self->life, (lifecycle_event){.kind = kind});
}

static inline bool rank_is_running(const rank_outcome *rank)
{
    return rank->pid != 0 && !rank->has_ended;
}

/* Whether the user's own code runs there, and should get the ranks' signals. */
static inline bool template_runs_program(const template_link *template)
{
    return template->stage == TEMPLATE_STARTING || template->stage == TEMPLATE_WRAPPING_UP;
}

/* attempt.c: sets each attempt up, and sums it up. */
void attempt_begin(supervisor *self);
void attempt_end(supervisor *self);
/* Ends the job with that status, because of this thread's last error. */
void attempt_break(supervisor *self, int exit_status);
/* The same for a failure of the user's program outside any rank, which a restart may mend. */
void attempt_fail(supervisor *self, int exit_status);

/* start.c: starts the ranks. */
typedef struct {
    int control_fd;
    int streams[3]; /* stdin is borrowed */
    env_list env;   /* over the common one */
} rank_kit;
rankrun_status start_open_kit(supervisor *self, int local_rank, rank_kit *kit);
void start_close_kit(rank_kit *kit);
/* Executes the job's command, as a rank or as the template. `kit` gives it its socket, streams and variables. */
bool start_program(supervisor *self, link_role role, int local_rank, rank_kit *kit, pid_t *pid);
void start_note_rank(supervisor *self, pid_t pid);
/* Ends the start. Ranks are answered only from then on, when each has a socket that an inbox can be sent to. */
void start_finish(supervisor *self);
void start_warn_of_binding(supervisor *self, binding_refusal refusal);
/* Starts what it can without waiting, and returns whether there is more of that. */
bool start_continue(supervisor *self);
void start_cancel(supervisor *self);

/* forking.c: gets the ranks from a template. */
void forking_continue(supervisor *self);
void forking_read(supervisor *self);
void forking_exited(supervisor *self, int wait_status);
/* Whether a wrapper around the template has commands left to run. They run once every rank has succeeded. */
bool forking_awaits_wrapper(supervisor *self);
/* Ends the template's custody of the ranks, if it has any. That takes until `custody` is CUSTODY_NONE. */
void forking_release_ranks(supervisor *self);
/* Lets go of the template, and leaves it to the sweep. */
void forking_dismiss(supervisor *self);

/* service.c: answers the ranks. */
rankrun_status service_open(rank_link *link, int *rank_end);
bool service_listen(rank_link *link);
void service_close(rank_link *link);
/* Sends a message that the rank waits for, unless it is gone. On failure, it ends the rank's wait and sets errno. */
bool service_tell(const rank_link *link, const void *message, size_t size_bytes);

/* helpers.c: runs the loader and the GPU owner. */
rankrun_status helpers_load(supervisor *self);
rankrun_status helpers_need_owner(supervisor *self);
void helpers_exited(supervisor *self, pid_t pid, int wait_status);
void helpers_dismiss(supervisor *self);

/* children.c: signals them, and takes note of their exits. */
void children_stop(supervisor *self, int signal_number);
void children_signal_groups(const supervisor *self, int signal_number);
void children_signal_ranks(const supervisor *self, int signal_number);
void children_note_exit(supervisor *self, pid_t pid, int wait_status, uint64_t peak_memory_bytes);
bool children_was_out_of_memory(const supervisor *self, int wait_status);
/* Counts a rank that can never be reaped as ended. */
void children_disown(supervisor *self, int local_rank);

/* reaper.c: collects exits. */
/* `first` is the child that is known to have ended first, or 0. */
void reaper_collect(supervisor *self, pid_t first);
/* With no subreaper, what the ranks leave behind can be found only by its process group. So the ranks and the template
 * stay unreaped until their groups are empty, which keeps the ids ours. These three are for that case alone. */
bool reaper_holds_group(const supervisor *self, pid_t group);
void reaper_signal_held_groups(const supervisor *self, int signal_number);
void reaper_release_groups(supervisor *self);

/* orphans.c: ends what the ranks leave behind. */
/* A wrapper such as "bash -c" dies of a stop signal at once, while the program under it may be saving its work. */
void orphans_grant_grace(supervisor *self, int signal_number);
/* Returns whether nothing is left. With `everything`, that includes a template that could serve a restart. */
bool orphans_sweep(supervisor *self, bool everything);
