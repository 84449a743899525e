/* Watches forked ranks on the launcher's behalf. */
#include "job/forked_ranks.h"

#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "base/scoped.h"
#include "base/zombie.h"
#include "ipc/protocol.h"
#include "ipc/socket.h"

rankrun_status forked_ranks_add(forked_ranks *self, pid_t pid)
{
    forked_rank *ranks = reallocarray(self->ranks, self->count + 1, sizeof *ranks);
    if (!ranks)
        return error_no_memory();
    ranks[self->count++] = (forked_rank){.pid = pid};
    self->ranks = ranks;
    return RANKRUN_OK;
}

/* `which` is one rank's pid, or 0 for all. */
static bool report_ended(forked_ranks *self, int socket_fd, pid_t which)
{
    for (forked_rank *rank = self->ranks; rank < self->ranks + self->count; rank++) {
        zombie end;
        if (rank->is_reported || (which != 0 && which != rank->pid) || !zombie_inspect(rank->pid, &end))
            continue;
        exit_message notice = {message_head_of(MESSAGE_EXITED, rank->pid), end.wait_status, end.peak_memory_bytes};
        if (!socket_send(socket_fd, &notice, sizeof notice, NULL, 0))
            return false;
        rank->is_reported = true;
    }
    return true;
}

rankrun_status forked_ranks_report(forked_ranks *self, int socket_fd)
{
    sigset_t child_signal;
    sigemptyset(&child_signal);
    sigaddset(&child_signal, SIGCHLD);
    scoped_fd signal_fd = signalfd(-1, &child_signal, SFD_CLOEXEC | SFD_NONBLOCK);
    while (signal_fd >= 0) {
        /* Signals merge, and the one that is left names the child that ended first. */
        struct signalfd_siginfo info;
        pid_t first = read(signal_fd, &info, sizeof info) == sizeof info ? (pid_t)info.ssi_pid : 0;
        if ((first != 0 && !report_ended(self, socket_fd, first)) || !report_ended(self, socket_fd, 0))
            break;
        struct pollfd sources[] = {{socket_fd, POLLIN, 0}, {signal_fd, POLLIN, 0}};
        if (TEMP_FAILURE_RETRY(poll(sources, COUNT_OF(sources), -1)) < 0)
            break;
        if (sources[0].revents) {
            socket_discard(socket_fd);
            return RANKRUN_OK;
        }
    }
    return error_system("cannot watch the forked ranks");
}

void forked_ranks_kill(forked_ranks *self)
{
    for (size_t i = 0; i < self->count; i++) {
        if (kill(-self->ranks[i].pid, SIGKILL) < 0) /* it may have no group yet */
            kill(self->ranks[i].pid, SIGKILL);
    }
    for (size_t i = 0; i < self->count; i++)
        TEMP_FAILURE_RETRY(waitpid(self->ranks[i].pid, NULL, 0));
}

void forked_ranks_free(forked_ranks *self)
{
    free(memory_take(&self->ranks));
    self->count = 0;
}
