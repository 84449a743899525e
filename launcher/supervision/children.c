/* Signals the supervisor's children, and takes note of their exits. */
#include <sys/wait.h>

#include "base/exit.h"
#include "base/openmp.h"
#include "base/scoped.h"
#include "supervision/state.h"

/* A killed process's peers see its sockets close, and may raise, before the supervisor can reap it. */
#define REAP_LAG_NS (1000 * NS_PER_MS)

static int find_rank(const supervisor *self, pid_t pid)
{
    for (int i = 0; i < self->started_count; i++) {
        if (self->ranks[i].pid == pid && !self->ranks[i].has_ended)
            return i;
    }
    return -1;
}

void children_signal_ranks(const supervisor *self, int signal_number)
{
    for (int i = 0; i < self->started_count; i++) {
        if (rank_is_running(&self->ranks[i]))
            kill(self->ranks[i].pid, signal_number);
    }
}

void children_signal_groups(const supervisor *self, int signal_number)
{
    for (int i = 0; i < self->started_count; i++) {
        if (rank_is_running(&self->ranks[i]))
            child_signal_group(self->ranks[i].pid, signal_number);
    }
    /* It may have been stopped a moment before its news of the fork point was read. */
    if (template_runs_program(&self->template) || signal_number == SIGCONT)
        child_signal_group(self->template.pid, signal_number);
}

/* A rank that has raised may take long to exit. Under a wrapper, a Python that is gone already did not end the rank. */
static void note_signal_sent(const supervisor *self, rank_outcome *rank, int signal_number)
{
    if (rank->signal_sent == 0) {
        uncaught_exception raised = exception_log_find(self->exception_log_fd, rank->pid);
        if (raised.pid != 0 && getsid(raised.pid) == rank->pid)
            rank->raised = raised;
    }
    rank->signal_sent = signal_number;
}

void children_stop(supervisor *self, int signal_number)
{
    reaper_collect(self, 0); /* a rank that has ended already is not to count as signalled */
    for (int i = 0; i < self->started_count; i++) {
        if (rank_is_running(&self->ranks[i]))
            note_signal_sent(self, &self->ranks[i], signal_number);
    }
    orphans_grant_grace(self, signal_number);
    children_signal_groups(self, signal_number);
    children_signal_groups(self, SIGCONT); /* a stopped process acts on no other signal */
}

bool children_was_out_of_memory(const supervisor *self, int wait_status)
{
    return WIFSIGNALED(wait_status) && WTERMSIG(wait_status) == SIGKILL && self->oom_kills >= 0 &&
           machine_count_oom_kills() > self->oom_kills;
}

/* A wrapper is taken to have failed of its Python's exception only if it passes Python's status on. */
static void note_exception(const supervisor *self, rank_outcome *rank)
{
    if (rank->signal_sent != 0 || rank->wait_status == 0)
        return;
    uncaught_exception raised = exception_log_find(self->exception_log_fd, rank->pid);
    if (raised.pid == rank->pid || child_exit_status(rank->wait_status) == EXIT_FAILURE)
        rank->raised = raised;
}

/* From the best evidence that there is. */
static lifecycle_blame find_blame(supervisor *self, int local_rank)
{
    const rank_outcome *rank = &self->ranks[local_rank];
    if (rank->signal_sent != 0 && rank->raised.pid == 0)
        return BLAME_SIGNALLED;
    if (rank->missed_peer >= 0)
        return BLAME_PEER_GONE;
    if (rank->raised.pid != 0)
        return rank->raised.lost_peer ? BLAME_PEER_GONE : BLAME_OWN;
    tracebacks *printed = output_tracebacks(self->output, local_rank);
    return tracebacks_show_lost_peer(printed, rank->wait_status) ? BLAME_UNSURE : BLAME_OWN;
}

static lifecycle_event describe_exit(supervisor *self, int local_rank)
{
    const rank_outcome *rank = &self->ranks[local_rank];
    lifecycle_event exit = {
        .kind = EVENT_RANK_EXITED,
        .rank = local_rank,
        .status = child_exit_status(rank->wait_status),
        .blame = find_blame(self, local_rank),
        .awaited = AWAIT_ANY,
        .failed_ns = rank->ended_ns - (WIFSIGNALED(rank->wait_status) ? REAP_LAG_NS : 0),
    };
    if (rank->missed_peer >= 0) {
        int missed = rank->missed_peer - self->plan->first_rank;
        exit.awaited = rank_is_running(&self->ranks[missed]) ? missed : AWAIT_NONE;
    }
    if (rank->raised.pid != 0) {
        exit.failed_ns = rank->raised.raised_ns;
        exit.is_timed = true;
        if (rank->signal_sent != 0) /* the status is the one that it was about to exit with */
            exit.status = EXIT_FAILURE;
    }
    return exit;
}

static void on_rank_exited(supervisor *self, int local_rank, int wait_status)
{
    rank_outcome *rank = &self->ranks[local_rank];
    int missed = (int)atomic_load(&self->control_block.slots[local_rank].missed_peer) - 1;
    bool was_told = missed >= 0 && missed < self->plan->local_size;
    rank->has_ended = true;
    rank->wait_status = wait_status;
    rank->ended_ns = clock_now_ns();
    rank->missed_peer = was_told ? self->plan->first_rank + missed : -1;
    rank->was_out_of_memory = rank->signal_sent != SIGKILL && children_was_out_of_memory(self, wait_status);

    /* The spool has no room for bundles whose receivers are still to be started, so start_finish() reads those. */
    if (!self->is_starting || wait_status != 0)
        service_close(&self->links[local_rank]);
    control_block_depart(&self->control_block, local_rank, SLOT_EXITED);
    output_rank_exited(self->output, local_rank);
    note_exception(self, rank);
    lifecycle_step(&self->life, describe_exit(self, local_rank));
}

void children_disown(supervisor *self, int local_rank)
{
    self->ranks[local_rank].signal_sent = SIGKILL; /* it ends when its control socket closes */
    on_rank_exited(self, local_rank, W_EXITCODE(EXIT_LAUNCHER_FAILED, 0));
}

void children_note_exit(supervisor *self, pid_t pid, int wait_status, uint64_t peak_memory_bytes)
{
    if (WIFSIGNALED(wait_status))
        openmp_remove_file(pid);
    int local_rank = find_rank(self, pid);
    if (local_rank >= 0) {
        self->ranks[local_rank].peak_memory_bytes = peak_memory_bytes;
        on_rank_exited(self, local_rank, wait_status);
    } else if (pid == self->template.pid) {
        forking_exited(self, wait_status);
    } else {
        helpers_exited(self, pid, wait_status);
    }
}
