/* Preloaded into the launcher, to catch a loader before it has done anything. A file in the job's folder sets a trap
 * for the supervisor's next child, and is removed when that is forked:
 *
 *     kill-loader    the child kills itself
 *     hold-loader    it waits until the FIFO release-loader is opened for writing */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <unistd.h>

static bool is_forked; /* so it is not the guardian, whose child is the supervisor */
static bool kills, holds;

static void before_fork(void)
{
    kills = is_forked && unlink("kill-loader") == 0;
    holds = is_forked && unlink("hold-loader") == 0;
}

static void in_child(void)
{
    is_forked = true;
    if (kills)
        raise(SIGKILL);
    if (holds)
        close(open("release-loader", O_RDONLY | O_CLOEXEC));
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(before_fork, NULL, in_child);
}
