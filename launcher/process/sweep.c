/* Finds and kills this process's children. */
#include "process/sweep.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "launcher_api/base.h"
#include "process/child.h"
#include "process/procfs.h"

int sweep_become_subreaper(void)
{
    return prctl(PR_SET_CHILD_SUBREAPER, 1) == 0 ? 0 : errno;
}

typedef struct {
    sweep_judge *judge;
    void *context;
    size_t seen;
    size_t pending;
} sweep;

static void visit_candidate(pid_t pid, void *context)
{
    sweep *self = context;
    if (!child_is_ours(pid))
        return;
    self->seen++;
    sweep_verdict verdict = self->judge(pid, self->context);
    if (verdict == SWEEP_AWAIT) {
        self->pending++;
    } else if (verdict == SWEEP_KILL && kill(pid, SIGKILL) == 0) { /* that fails if it has changed its user */
        child_signal_group(pid, SIGKILL);
        self->pending++;
    }
}

/* The launcher has one thread, so that thread's children are all. */
static void visit_listed_children(sweep *self)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/self/task/%d/children", getpid());
    scoped_fd fd = open(path, O_RDONLY | O_CLOEXEC);
    char block[1024]; /* no stdio: a sweep must work when memory has run out */
    pid_t pid = 0;
    for (ssize_t size; fd >= 0 && (size = read(fd, block, sizeof block)) > 0;) {
        for (ssize_t i = 0; i < size; i++) {
            if (block[i] == ' ')
                visit_candidate(pid, self);
            pid = block[i] == ' ' ? 0 : pid * 10 + (block[i] - '0');
        }
    }
}

size_t sweep_children(sweep_judge *judge, void *context)
{
    siginfo_t unused;
    if (waitid(P_ALL, 0, &unused, WEXITED | WNOHANG | WNOWAIT | __WALL) < 0)
        return 0;
    sweep self = {.judge = judge, .context = context};
    visit_listed_children(&self);
    if (self.seen == 0) /* some kernels are built without that list */
        procfs_list_processes(visit_candidate, &self);
    return self.pending;
}
