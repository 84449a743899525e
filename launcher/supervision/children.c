/* Signals the supervisor's children, and takes note of their exits. */
#include <sys/wait.h>

#include "base/exit.h"
#include "base/openmp.h"
#include "report/failure.h"
#include "supervision/state.h"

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

void children_stop(supervisor *self, int signal_number)
{
    reaper_collect(self, 0); /* a rank that has ended already is not to count as signalled */
    for (int i = 0; i < self->started_count; i++) {
        if (rank_is_running(&self->ranks[i]))
            self->ranks[i].signal_sent = signal_number;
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

static void on_rank_exited(supervisor *self, int local_rank, int wait_status)
{
    rank_outcome *rank = &self->ranks[local_rank];
    int missed = (int)atomic_load(&self->board.seats[local_rank].missed_peer) - 1;
    bool was_told = missed >= 0 && missed < self->plan->local_size;
    rank->has_ended = true;
    rank->wait_status = wait_status;
    rank->ended_ns = clock_now_ns();
    rank->missed_peer = was_told ? self->plan->first_rank + missed : -1;
    rank->was_out_of_memory = rank->signal_sent != SIGKILL && children_was_out_of_memory(self, wait_status);

    service_close(&self->links[local_rank]);
    board_depart(&self->board, local_rank, SEAT_EXITED);
    output_rank_exited(self->output, local_rank);
    bool lost_peer =
        !was_told && wait_status != 0 && failure_shows_lost_peer(output_stderr_tail(self->output, local_rank));
    lifecycle_blame blame = was_told || lost_peer ? BLAME_PEER_GONE : BLAME_OWN;
    int awaited = was_told && rank_is_running(&self->ranks[missed]) ? missed : AWAIT_NONE;
    lifecycle_event exit = {
        .kind = EVENT_RANK_EXITED,
        .rank = local_rank,
        .status = child_exit_status(wait_status),
        .blame = rank->signal_sent != 0 ? BLAME_SIGNALLED : blame,
        .awaited = lost_peer ? AWAIT_ANY : awaited,
    };
    lifecycle_step(&self->life, exit);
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
