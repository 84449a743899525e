/* Waits for the children that have ended. */
#include "supervision/reaper.h"

#include <sys/wait.h>
#include <unistd.h>

#include "launcher_api/base.h"
#include "process/child.h"
#include "server/upload_proxy.h"

/* For a process whose memory the ranks depend on. */
static void break_if_needed(const reaper *self, const char *who, pid_t pid, int wait_status, const char *what)
{
    if (self->life->phase >= PHASE_STOPPING)
        return;
    error_format("%s (pid %d) %s, and %s went with it", who, pid, child_ending_text(wait_status).text, what);
    lifecycle_break(self->life, EXIT_LAUNCHER_FAILED);
}

static void note_exit(const reaper *self, pid_t pid, zombie end)
{
    if (WIFSIGNALED(end.wait_status))
        openmp_remove_file(pid);
    if (ranks_note_exit(self->ranks, pid, end))
        return;
    if (pid == self->template->pid) {
        template_note_exit(self->template, end.wait_status);
    } else if (pid == self->loading->pid) {
        loading_note_exit(self->loading, end.wait_status);
    } else if (pid == keeper_disk_pid(self->keeper)) {
        keeper_note_exit(self->keeper, end.wait_status);
    } else if (pid == self->gpu->pid) {
        self->gpu->pid = 0;
        break_if_needed(self, "the GPU owner", pid, end.wait_status, "the GPU memory that the ranks share");
    } else if (spool_holder_exited(&self->server->spool, pid) && end.wait_status != 0) {
        break_if_needed(self, "a process that held queued bundles", pid, end.wait_status, "they");
    } else if (upload_proxy_exited(self->server, pid) && end.wait_status != 0) {
        break_if_needed(self, "a process that uploaded for a rank", pid, end.wait_status, "that rank's tensors");
    }
}

static bool reap_one(const reaper *self, idtype_t kind, pid_t which)
{
    siginfo_t ended = {0};
    if (waitid(kind, (id_t)which, &ended, WEXITED | WNOHANG | WNOWAIT | __WALL) < 0 || ended.si_pid == 0)
        return false;
    /* It may be a rank whose MESSAGE_FORKED is unread. That must be read while its id cannot have been reused. */
    template_read(self->template);
    int wait_status = 0;
    struct rusage usage;
    pid_t pid = wait4(ended.si_pid, &wait_status, WNOHANG | __WALL, &usage);
    if (pid > 0)
        note_exit(self, pid, (zombie){wait_status, (uint64_t)usage.ru_maxrss * KIB});
    return pid > 0;
}

static void note_if_ended(const reaper *self, pid_t pid)
{
    zombie end;
    if (zombie_inspect(pid, &end))
        note_exit(self, pid, end);
}

/* Only the launcher's own helpers are reaped. They are in the supervisor's own group. */
static void collect_without_subreaper(const reaper *self, pid_t first)
{
    template_read(self->template);
    if (ranks_find(self->ranks, first) >= 0)
        note_if_ended(self, first);
    for (int i = 0; i < self->ranks->started_count; i++) {
        if (rank_is_running(&self->ranks->each[i]))
            note_if_ended(self, self->ranks->each[i].pid);
    }
    note_if_ended(self, self->template->pid);
    while (reap_one(self, P_PGID, getpgrp()))
        continue;
}

void reaper_collect(const reaper *self, pid_t first)
{
    if (!self->is_subreaper) {
        collect_without_subreaper(self, first);
        return;
    }
    if (first > 0)
        reap_one(self, P_PID, first);
    while (reap_one(self, P_ALL, 0))
        continue;
}
