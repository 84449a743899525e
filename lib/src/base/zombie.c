/* Looks at a child that has ended. */
#include "base/zombie.h"

#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/size.h"

bool zombie_inspect(pid_t pid, zombie *result)
{
    siginfo_t end = {0};
    struct rusage usage = {0}; /* glibc's waitid() leaves this argument out */
    if (pid <= 0 || syscall(SYS_waitid, P_PID, pid, &end, WEXITED | WNOHANG | WNOWAIT, &usage) < 0 || end.si_pid == 0)
        return false;
    result->wait_status = end.si_code == CLD_EXITED ? W_EXITCODE(end.si_status, 0)
                                                    : end.si_status | (end.si_code == CLD_DUMPED ? WCOREFLAG : 0);
    result->peak_memory_bytes = (uint64_t)usage.ru_maxrss * KIB;
    return true;
}
