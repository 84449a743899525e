/* Collects the exits of the supervisor's children. */
#include <sys/wait.h>
#include <unistd.h>

#include "base/size.h"
#include "base/zombie.h"
#include "supervision/state.h"

static bool reap_one(supervisor *self, idtype_t kind, pid_t which)
{
    siginfo_t ended = {0};
    if (waitid(kind, (id_t)which, &ended, WEXITED | WNOHANG | WNOWAIT | __WALL) < 0 || ended.si_pid == 0)
        return false;
    forking_read(self); /* the news of this child's birth may be unread, and its id is still ours */
    int wait_status = 0;
    struct rusage usage;
    pid_t pid = wait4(ended.si_pid, &wait_status, WNOHANG | __WALL, &usage);
    if (pid > 0)
        children_note_exit(self, pid, wait_status, (uint64_t)usage.ru_maxrss * KIB);
    return pid > 0;
}

static void note_if_ended(supervisor *self, pid_t pid)
{
    zombie end;
    if (zombie_inspect(pid, &end))
        children_note_exit(self, pid, end.wait_status, end.peak_memory_bytes);
}

/* `which` is one rank's pid, or 0 for all. */
static void note_ended_ranks(supervisor *self, pid_t which)
{
    for (int i = 0; i < self->started_count; i++) {
        if (rank_is_running(&self->ranks[i]) && (which == 0 || which == self->ranks[i].pid))
            note_if_ended(self, self->ranks[i].pid);
    }
}

/* Only the helpers, which are in the supervisor's own group, are reaped at once. */
static void collect_and_hold(supervisor *self, pid_t first)
{
    forking_read(self);
    if (first > 0)
        note_ended_ranks(self, first);
    note_ended_ranks(self, 0);
    note_if_ended(self, self->template.pid);
    while (reap_one(self, P_PGID, getpgrp()))
        continue;
}

void reaper_collect(supervisor *self, pid_t first)
{
    if (!self->front->is_subreaper) {
        collect_and_hold(self, first);
        return;
    }
    if (first > 0)
        reap_one(self, P_PID, first);
    while (reap_one(self, P_ALL, 0))
        continue;
}

bool reaper_holds_group(const supervisor *self, pid_t group)
{
    for (int i = 0; i < self->started_count; i++) {
        if (group == self->ranks[i].pid)
            return self->template.custody == CUSTODY_HELD || child_is_ours(group);
    }
    /* A template that may serve a restart is left alone. */
    return group == self->template.group && self->template.stage == TEMPLATE_NONE && child_is_ours(group);
}

void reaper_signal_held_groups(const supervisor *self, int signal_number)
{
    for (int i = 0; i < self->started_count; i++) {
        if (reaper_holds_group(self, self->ranks[i].pid))
            child_signal_group(self->ranks[i].pid, signal_number);
    }
    if (reaper_holds_group(self, self->template.group))
        child_signal_group(self->template.group, signal_number);
}

void reaper_release_groups(supervisor *self)
{
    reaper_signal_held_groups(self, SIGKILL); /* /proc may have hidden a member */
    for (int i = 0; i < self->started_count; i++) {
        if (reaper_holds_group(self, self->ranks[i].pid))
            waitpid(self->ranks[i].pid, NULL, WNOHANG);
    }
    if (reaper_holds_group(self, self->template.group))
        waitpid(self->template.group, NULL, WNOHANG);
    forking_release_ranks(self);
}
