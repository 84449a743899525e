/* Kills the job's processes from the guardian, and reports why. */
#include "supervision/takeover.h"

#include <poll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "io/loop.h"
#include "io/say.h"
#include "launcher_api/base.h"
#include "process/child.h"
#include "process/procfs.h"
#include "process/sweep.h"
#include "supervision/watchdog.h"

enum {
    MAX_FOREIGN_CHILDREN = 64,
    DYING_MS = 10000 /* for killed processes, which a file system that hangs may hold for ever */
};

/* A shell that executes rankrun may leave it children, as "> >(tee log)" does. They are not the job's. */
static struct {
    pid_t pids[MAX_FOREIGN_CHILDREN];
    size_t count;
} foreign;

static sweep_verdict note_foreign(pid_t pid, void *context)
{
    (void)context;
    if (foreign.count < MAX_FOREIGN_CHILDREN)
        foreign.pids[foreign.count++] = pid;
    return SWEEP_KEEP;
}

void takeover_prepare(void)
{
    sweep_children(note_foreign, NULL);
}

/* Nothing of the job is in the guardian's session. */
static sweep_verdict judge_orphan(pid_t pid, void *context)
{
    (void)context;
    bool is_foreign = getsid(pid) == getsid(0);
    for (size_t i = 0; i < foreign.count; i++)
        is_foreign |= pid == foreign.pids[i];
    return is_foreign ? SWEEP_KEEP : SWEEP_KILL;
}

/* Waits until the child, or with -1 any child, has ended, and reaps all that have. Returns false at the deadline. */
static bool await_child(int signal_fd, pid_t which, int64_t deadline_ns)
{
    while (waitpid(which, NULL, WNOHANG | __WALL) == 0) {
        struct signalfd_siginfo info;
        if (poll(&(struct pollfd){signal_fd, POLLIN, 0}, 1, loop_timeout_ms(deadline_ns)) == 0)
            return false;
        while (read(signal_fd, &info, sizeof info) > 0)
            continue;
    }
    while (waitpid(-1, NULL, WNOHANG | __WALL) > 0)
        continue;
    return true;
}

void takeover_kill_orphans(int signal_fd, int64_t deadline_ns)
{
    while (sweep_children(judge_orphan, NULL) > 0 && await_child(signal_fd, -1, deadline_ns))
        continue;
}

static void kill_if_child(pid_t pid, void *parent)
{
    if (procfs_parent_of(pid) == *(pid_t *)parent)
        child_signal_group(pid, SIGKILL);
}

/* A process that is stuck in the kernel may not die, so its children go first. While it is stopped it reaps none, and
 * their ids stay theirs. */
void takeover_kill_supervisor(int signal_fd, pid_t supervisor)
{
    kill(supervisor, SIGSTOP);
    procfs_list_processes(kill_if_child, &supervisor);
    kill(supervisor, SIGKILL);
    takeover_kill_orphans(signal_fd, deadline_after_ms(DYING_MS));
}

static void write_error(report_file *report, int exit_status, bool is_for_report)
{
    if (is_for_report)
        report_file_write_error(report, exit_status, rankrun_last_error());
    else
        say(SAY_ERROR, "%s", rankrun_last_error());
}

/* stderr or the report may block, and no signal would end that. So a child writes each, and is not waited for long. */
void takeover_report(int signal_fd, report_file *report, int exit_status)
{
    pid_t writers[2];
    for (size_t i = 0; i < COUNT_OF(writers); i++) {
        writers[i] = fork();
        if (writers[i] <= 0) /* if fork() failed, this process writes, and may block */
            write_error(report, exit_status, i > 0);
        if (writers[i] == 0)
            _exit(EXIT_SUCCESS);
    }
    int64_t deadline_ns = deadline_after_ms(WATCHDOG_ANSWER_MS);
    for (size_t i = 0; i < COUNT_OF(writers); i++) {
        if (writers[i] > 0 && !await_child(signal_fd, writers[i], deadline_ns) && kill(writers[i], SIGKILL) == 0)
            await_child(signal_fd, writers[i], deadline_after_ms(WATCHDOG_ANSWER_MS));
    }
}
