/* Collects the exits of the supervisor's children. */
#include <sys/wait.h>

#include "base/size.h"
#include "supervision/state.h"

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
    if (pid > 0)
        children_note_exit(self, pid, wait_status, (uint64_t)usage.ru_maxrss * KIB);
    return pid > 0;
}

void reaper_collect(supervisor *self, pid_t first)
{
    if (first > 0)
        reap_one(self, first);
    while (reap_one(self, 0))
        continue;
}
