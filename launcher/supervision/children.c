/* Signals, reaps and sweeps the supervisor's children. */
#include <sys/wait.h>

#include "base/exit.h"
#include "base/size.h"
#include "process/sweep.h"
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

/* Until a template has reached its fork point, it is the program. */
void children_signal_groups(const supervisor *self, int signal_number)
{
    for (int i = 0; i < self->started_count; i++) {
        if (rank_is_running(&self->ranks[i]))
            child_signal_group(self->ranks[i].pid, signal_number);
    }
    if (self->template.stage == TEMPLATE_STARTING)
        child_signal_group(self->template.pid, signal_number);
}

void children_stop(supervisor *self, int signal_number)
{
    children_reap(self, 0); /* a rank that has ended already is not to count as signalled */
    for (int i = 0; i < self->started_count; i++) {
        if (rank_is_running(&self->ranks[i]))
            self->ranks[i].signal_sent = signal_number;
    }
    self->template.was_signalled |= self->template.stage == TEMPLATE_STARTING;
    self->last_signal = signal_number;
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
    lifecycle_blame blame = was_told ? BLAME_PEER_GONE : BLAME_OWN;
    lifecycle_event exit = {
        .kind = EVENT_RANK_EXITED,
        .rank = local_rank,
        .status = child_exit_status(wait_status),
        .blame = rank->signal_sent != 0 ? BLAME_SIGNALLED : blame,
        .awaited = was_told && rank_is_running(&self->ranks[missed]) ? missed : -1,
    };
    lifecycle_step(&self->life, exit);
}

void children_disown(supervisor *self, int local_rank)
{
    self->ranks[local_rank].signal_sent = SIGKILL; /* it ends when its control socket closes */
    on_rank_exited(self, local_rank, W_EXITCODE(EXIT_LAUNCHER_FAILED, 0));
}

static bool reap_one(supervisor *self, pid_t which)
{
    siginfo_t ended = {0};
    if (waitid(which > 0 ? P_PID : P_ALL, (id_t)which, &ended, WEXITED | WNOHANG | WNOWAIT | __WALL) < 0 ||
        ended.si_pid == 0)
        return false;
    forking_read(self); /* the news of this child's birth may be unread, and its id is still ours */
    int wait_status = 0;
    struct rusage usage;
    pid_t pid = wait4(ended.si_pid, &wait_status, WNOHANG | __WALL, &usage);
    if (pid <= 0)
        return false;
    if (WIFSIGNALED(wait_status))
        sweep_openmp_file(pid);
    int local_rank = find_rank(self, pid);
    if (local_rank >= 0) {
        self->ranks[local_rank].peak_memory_bytes = (uint64_t)usage.ru_maxrss * KIB;
        on_rank_exited(self, local_rank, wait_status);
    } else if (pid == self->template.pid) {
        forking_exited(self, wait_status);
    } else {
        helpers_exited(self, pid, wait_status);
    }
    return true;
}

void children_reap(supervisor *self, pid_t first)
{
    if (first > 0)
        reap_one(self, first);
    while (reap_one(self, 0))
        continue;
}

/* A wrapper such as "bash -c" dies of the signal at once, while the program under it may be saving its work. */
static bool deserves_grace(const supervisor *self, pid_t pid)
{
    if (!self->life.is_in_grace || self->last_signal == 0)
        return false;
    pid_t group = getpgid(pid);
    bool was_signalled = self->template.was_signalled && group == self->template.group;
    for (int i = 0; i < self->started_count; i++)
        was_signalled |= self->ranks[i].pid == group && self->ranks[i].signal_sent != 0;
    return was_signalled && sweep_catches_signal(pid, self->last_signal);
}

static sweep_verdict judge_child(pid_t pid, void *context)
{
    const supervisor *self = context;
    if (pid == self->owner_pid || (self->template.stage != TEMPLATE_NONE && getsid(pid) == self->template.group))
        return SWEEP_KEEP;
    return deserves_grace(self, pid) ? SWEEP_AWAIT : SWEEP_KILL;
}

bool children_sweep(supervisor *self, bool everything)
{
    helpers_dismiss(self);
    if (everything)
        forking_dismiss(self);
    if (sweep_children(judge_child, self) > 0)
        return false;
    /* The owner of GPU memory goes last, when no process is left that could have that memory open. */
    if (self->owner_pid != 0)
        kill(self->owner_pid, SIGKILL);
    return self->owner_pid == 0;
}
