/* Keeps track of the ranks' processes, and works out whose fault each exit was. */
#include "supervision/ranks.h"

#include <sys/wait.h>

#include "io/say.h"
#include "launcher_api/base.h"
#include "process/child.h"

/* A killed process's peers see its sockets close, and may raise, before the supervisor can reap it. So it is taken to
 * have failed this much earlier. */
#define REAP_LAG_NS (1000 * NS_PER_MS)

static int first_rank(const rank_table *self)
{
    return self->attempt->plan->first_rank;
}

rankrun_status ranks_open(rank_table *self, int count)
{
    self->count = count;
    self->each = calloc((size_t)count, sizeof *self->each);
    return self->each ? RANKRUN_OK : error_no_memory();
}

void ranks_close(rank_table *self)
{
    free(memory_take(&self->each));
}

void ranks_begin_attempt(rank_table *self, bool may_start)
{
    for (int i = 0; i < self->count; i++)
        self->each[i] = (rank_outcome){.missed_peer = -1};
    self->started_count = 0;
    self->is_starting = may_start;
}

void ranks_add(rank_table *self, pid_t pid)
{
    int local_rank = self->started_count++;
    self->each[local_rank].pid = pid;
    self->each[local_rank].started_ns = clock_now_ns();
    lifecycle_tell(self->life, EVENT_RANK_STARTED);
    say(SAY_DETAIL, "rank %d has pid %d", first_rank(self) + local_rank, pid);
}

void ranks_end_start(rank_table *self)
{
    self->is_starting = false;
    for (int i = self->started_count; i < self->count; i++)
        control_block_depart(&self->attempt->shared, i, SLOT_EXITED);
    for (int i = 0; i < self->started_count; i++) {
        if (self->each[i].has_ended) {
            server_disconnect(self->server, i);
        } else if (!server_listen(self->server, i)) {
            error_format_errno("cannot listen to rank %d", first_rank(self) + i);
            lifecycle_break(self->life, EXIT_LAUNCHER_FAILED);
        }
    }
}

int ranks_find(const rank_table *self, pid_t pid)
{
    for (int i = 0; i < self->started_count; i++) {
        if (self->each[i].pid == pid && rank_is_running(&self->each[i]))
            return i;
    }
    return -1;
}

void ranks_signal(const rank_table *self, int signal_number)
{
    for (int i = 0; i < self->started_count; i++) {
        if (rank_is_running(&self->each[i]))
            kill(self->each[i].pid, signal_number);
    }
}

void ranks_signal_groups(const rank_table *self, int signal_number)
{
    for (int i = 0; i < self->started_count; i++) {
        if (rank_is_running(&self->each[i]))
            child_signal_group(self->each[i].pid, signal_number);
    }
}

/* A rank that has raised may take long to exit, and has failed all the same. But if it is a wrapper whose Python is
 * gone already, it went on after that exception. */
void ranks_note_stop(rank_table *self, int signal_number)
{
    for (rank_outcome *rank = self->each; rank < self->each + self->started_count; rank++) {
        if (!rank_is_running(rank))
            continue;
        if (rank->signal_sent == 0) {
            uncaught_exception raised = exception_log_find(self->attempt->exception_log_fd, rank->pid);
            if (raised.pid != 0 && getsid(raised.pid) == rank->pid)
                rank->raised = raised;
        }
        rank->signal_sent = signal_number;
    }
}

/* A wrapper is taken to have failed of its Python's exception only if it passes Python's status on. */
static void note_exception(const rank_table *self, rank_outcome *rank)
{
    if (rank->signal_sent != 0 || rank->wait_status == 0)
        return;
    uncaught_exception raised = exception_log_find(self->attempt->exception_log_fd, rank->pid);
    if (raised.pid == rank->pid || child_exit_status(rank->wait_status) == EXIT_FAILURE)
        rank->raised = raised;
}

/* The surest evidence comes first. */
static lifecycle_blame find_blame(const rank_table *self, int local_rank)
{
    const rank_outcome *rank = &self->each[local_rank];
    if (rank->signal_sent != 0 && rank->raised.pid == 0)
        return BLAME_SIGNALLED;
    if (rank->missed_peer >= 0)
        return BLAME_PEER_GONE;
    if (rank->raised.pid != 0)
        return rank->raised.lost_peer ? BLAME_PEER_GONE : BLAME_OWN;
    tracebacks *printed = output_tracebacks(self->output, local_rank);
    return tracebacks_show_lost_peer(printed, rank->wait_status) ? BLAME_UNSURE : BLAME_OWN;
}

static lifecycle_event describe_exit(const rank_table *self, int local_rank)
{
    const rank_outcome *rank = &self->each[local_rank];
    lifecycle_event exit = {
        .kind = EVENT_RANK_EXITED,
        .rank = local_rank,
        .status = child_exit_status(rank->wait_status),
        .blame = find_blame(self, local_rank),
        .awaited = AWAIT_ANY,
        .failed_ns = rank->ended_ns - (WIFSIGNALED(rank->wait_status) ? REAP_LAG_NS : 0),
    };
    exit.has_timed_out = rank->raised.pid != 0 ? rank->raised.has_timed_out
                                               : output_tracebacks(self->output, local_rank)->mentions_timeout;
    if (rank->missed_peer >= 0) {
        int missed = rank->missed_peer - first_rank(self);
        exit.awaited = rank_is_running(&self->each[missed]) ? missed : AWAIT_NONE;
    }
    if (rank->raised.pid != 0) {
        exit.failed_ns = rank->raised.raised_ns;
        exit.is_timed = true;
        if (rank->signal_sent != 0) /* the status is the one that it was about to exit with */
            exit.status = EXIT_FAILURE;
    }
    return exit;
}

static void end_rank(rank_table *self, int local_rank, zombie end)
{
    rank_outcome *rank = &self->each[local_rank];
    control_block *shared = &self->attempt->shared;
    int missed = (int)atomic_load(&shared->slots[local_rank].missed_peer) - 1;
    rank->has_ended = true;
    rank->wait_status = end.wait_status;
    rank->peak_memory_bytes = end.peak_memory_bytes;
    rank->ended_ns = clock_now_ns();
    rank->missed_peer = missed >= 0 && missed < self->count ? first_rank(self) + missed : -1;
    rank->was_out_of_memory = rank->signal_sent != SIGKILL && attempt_ran_out_of_memory(self->attempt, end.wait_status);

    /* It may have sent bundles to ranks that are still to start. The spool could not move those to a holder, so they
     * stay in its socket until ranks_end_start(). */
    if (!self->is_starting || end.wait_status != 0)
        server_disconnect(self->server, local_rank);
    control_block_depart(shared, local_rank, SLOT_EXITED);
    output_rank_exited(self->output, local_rank);
    note_exception(self, rank);
    lifecycle_step(self->life, describe_exit(self, local_rank));
}

bool ranks_note_exit(rank_table *self, pid_t pid, zombie end)
{
    int local_rank = ranks_find(self, pid);
    if (local_rank >= 0)
        end_rank(self, local_rank, end);
    return local_rank >= 0;
}

void ranks_abandon(rank_table *self, int local_rank)
{
    self->each[local_rank].signal_sent = SIGKILL; /* it ends when its control socket closes */
    end_rank(self, local_rank, (zombie){.wait_status = W_EXITCODE(EXIT_LAUNCHER_FAILED, 0)});
}

/* NULL between attempts. */
static rank_activity *activity_of(const rank_table *self, int local_rank)
{
    return self->attempt->shared.header ? &self->attempt->shared.activities[local_rank] : NULL;
}

int64_t ranks_last_progress_ns(const rank_table *self, int local_rank)
{
    rank_activity *activity = activity_of(self, local_rank);
    int64_t beat_ns = activity ? clock_earlier(atomic_load(&activity->heartbeat_ns), clock_now_ns()) : 0;
    return clock_later(self->each[local_rank].started_ns,
                       clock_later(beat_ns, output_last_write_ns(self->output, local_rank)));
}

phrase ranks_wait_text(const rank_table *self, int local_rank)
{
    static const struct {
        const char *call, *before_peer;
    } waits[] = {
        [WAIT_NONE] = {"", NULL},
        [WAIT_BARRIER] = {"barrier", NULL},
        [WAIT_BROADCAST] = {"broadcast", NULL},
        [WAIT_ALLREDUCE] = {"allreduce", NULL},
        [WAIT_MODEL] = {"model", NULL},
        [WAIT_SEND] = {"send", "to"},
        [WAIT_RECV] = {"recv", "from"},
        [WAIT_LOOKUP] = {"lookup", "from"},
        [WAIT_KEEP] = {"keep", NULL},
        [WAIT_RESTORE] = {"restore", NULL},
    };
    rank_activity *activity = rank_is_running(&self->each[local_rank]) ? activity_of(self, local_rank) : NULL;
    rank_wait wait = activity ? atomic_load(&activity->wait) : (rank_wait){WAIT_NONE, RANKRUN_ANY};
    phrase text = {""};
    if (wait.kind >= COUNT_OF(waits))
        return text;
    if (waits[wait.kind].before_peer && wait.local_peer >= 0 && wait.local_peer < self->count)
        snprintf(text.text, sizeof text.text, "%s %s rank %d", waits[wait.kind].call, waits[wait.kind].before_peer,
                 first_rank(self) + wait.local_peer);
    else
        snprintf(text.text, sizeof text.text, "%s", waits[wait.kind].call);
    return text;
}
