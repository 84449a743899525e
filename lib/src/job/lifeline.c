/* Lets the launcher see the end of a program that runs under a wrapper. */
#include "job/lifeline.h"

#include <pthread.h>
#include <sys/socket.h>

#include "base/scoped.h"
#include "ipc/in_flight.h"
#include "ipc/protocol.h"

static int own_end = -1;

static void close_own_end(void)
{
    fd_close(&own_end);
}

/* In another PID namespace than the launcher's, its id reads as 0. */
static bool is_launchers_child(int control_fd)
{
    struct ucred launcher;
    return getsockopt(control_fd, SOL_SOCKET, SO_PEERCRED, &launcher, &(socklen_t){sizeof launcher}) == 0 &&
           launcher.pid != 0 && launcher.pid == getppid();
}

void lifeline_offer(int control_fd)
{
    int ends[2];
    if (is_launchers_child(control_fd) || pthread_atfork(NULL, NULL, close_own_end) != 0 || !socket_pair(ends))
        return;
    scoped_fd launchers_end = ends[0];
    own_end = ends[1];
    message_head notice = message_head_of(MESSAGE_LIFELINE, 0);
    for (in_flight_wait wait = {0};
         !socket_send(control_fd, &notice, sizeof notice, &(fd_list){{launchers_end}, 1}, 0);) {
        if (errno != ETOOMANYREFS || in_flight_sleep(&wait, NO_DEADLINE) != RANKRUN_OK) {
            close_own_end();
            return;
        }
        message_head stalled = message_head_of(MESSAGE_STALLED, 0);
        if (in_flight_should_report(&wait))
            socket_send(control_fd, &stalled, sizeof stalled, NULL, 0);
    }
}
