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

/* `which` is one rank's pid, or 0 for all. */
static bool report_ended(array *ranks, int socket_fd, pid_t which)
{
    for (size_t i = 0; i < ranks->count; i++) {
        forked_rank *rank = (forked_rank *)ranks->items + i;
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

rankrun_status forked_ranks_report(array *ranks, int socket_fd)
{
    sigset_t child_signal;
    sigemptyset(&child_signal);
    sigaddset(&child_signal, SIGCHLD);
    scoped_fd signal_fd = signalfd(-1, &child_signal, SFD_CLOEXEC | SFD_NONBLOCK);
    while (signal_fd >= 0) {
        /* Signals merge, and the one that is left names the child that ended first. */
        struct signalfd_siginfo info;
        pid_t first = read(signal_fd, &info, sizeof info) == sizeof info ? (pid_t)info.ssi_pid : 0;
        if ((first != 0 && !report_ended(ranks, socket_fd, first)) || !report_ended(ranks, socket_fd, 0))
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

void forked_ranks_kill(const array *ranks)
{
    const forked_rank *each = ranks->items;
    for (size_t i = 0; i < ranks->count; i++) {
        if (kill(-each[i].pid, SIGKILL) < 0) /* it may have no group yet */
            kill(each[i].pid, SIGKILL);
    }
    for (size_t i = 0; i < ranks->count; i++)
        TEMP_FAILURE_RETRY(waitpid(each[i].pid, NULL, 0));
}
