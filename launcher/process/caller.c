/* Saves and restores the process state that the launcher was started with. */
#include "process/caller.h"

#include <fcntl.h>
#include <unistd.h>

void caller_fill_standard_streams(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", O_RDWR);
    }
}

bool caller_ignores(int signal_number)
{
    struct sigaction action;
    return sigaction(signal_number, NULL, &action) == 0 && action.sa_handler == SIG_IGN;
}

void caller_save(caller_state *self, const sigset_t *signals)
{
    sigprocmask(SIG_BLOCK, signals, &self->mask);
    self->ignores_children = signal(SIGCHLD, SIG_DFL) == SIG_IGN;
    getrlimit(RLIMIT_NOFILE, &self->descriptors);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){self->descriptors.rlim_max, self->descriptors.rlim_max});
}

void caller_restore(const caller_state *self)
{
    setrlimit(RLIMIT_NOFILE, &self->descriptors);
    if (self->ignores_children)
        signal(SIGCHLD, SIG_IGN);
    sigprocmask(SIG_SETMASK, &self->mask, NULL);
}
