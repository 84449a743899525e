/* Ends what the ranks leave behind. Many such processes finish by themselves once the rank is gone: a "tee" that reads
 * its output, or Python's tracker of shared memory. So they get a moment, then SIGTERM, and only then SIGKILL. */
#include <stdlib.h>
#include <unistd.h>

#include "process/procfs.h"
#include "process/sweep.h"
#include "supervision/state.h"

enum {
    LINGER_MS = 1000, /* or the grace, if that is shorter */
    QUIET_PART = 4,   /* SIGTERM comes after this fraction of it */
    RECHECK_MS = 10   /* no event tells when a process that is not our child has ended */
};

static bool gets_stop_signal(const supervisor *self, pid_t group)
{
    for (int i = 0; i < self->started_count; i++) {
        if (self->ranks[i].pid == group && rank_is_running(&self->ranks[i]))
            return true;
    }
    return template_runs_program(&self->template) && group == self->template.pid;
}

typedef struct {
    supervisor *owner;
    int signal_number;
} grace_search;

/* A process that outlives the signal, and does not ignore it, is at work on it. */
static void grant_if_signalled(pid_t pid, void *context)
{
    const grace_search *search = context;
    orphanage *orphans = &search->owner->orphans;
    if (!gets_stop_signal(search->owner, getpgid(pid)) || procfs_discards_signal(pid, search->signal_number))
        return;
    pid_t *graced = reallocarray(orphans->graced, orphans->graced_count + 1, sizeof *graced);
    if (graced) {
        graced[orphans->graced_count++] = pid;
        orphans->graced = graced;
    }
}

/* The signal goes to whole groups, so their members are looked for, whichever process or thread is their parent. */
void orphans_grant_grace(supervisor *self, int signal_number)
{
    if (signal_number != SIGKILL)
        procfs_list_processes(grant_if_signalled, &(grace_search){self, signal_number});
}

static bool has_grace(const supervisor *self, pid_t pid)
{
    for (size_t i = 0; self->life.is_in_grace && i < self->orphans.graced_count; i++) {
        if (self->orphans.graced[i] == pid)
            return true;
    }
    return false;
}

static sweep_verdict judge_child(pid_t pid, void *context)
{
    supervisor *self = context;
    orphanage *orphans = &self->orphans;
    if (pid == self->owner_pid || (self->template.stage != TEMPLATE_NONE && getsid(pid) == self->template.group))
        return SWEEP_KEEP;
    if (has_grace(self, pid)) {
        orphans->has_seen_graced = true;
        return SWEEP_AWAIT;
    }
    if (pid == self->loader_pid || self->life.is_hurried || orphans->stage == ORPHANS_KILL)
        return SWEEP_KILL;
    if (orphans->stage == ORPHANS_TERMINATE) {
        kill(pid, SIGTERM);
        kill(pid, SIGCONT);
    }
    return SWEEP_AWAIT;
}

typedef struct {
    supervisor *owner;
    size_t count;
} member_search;

static void count_if_member(pid_t pid, void *context)
{
    member_search *search = context;
    /* One that has changed its user is beyond us. */
    if (!reaper_holds_group(search->owner, getpgid(pid)) || !procfs_is_running(pid) || kill(pid, 0) < 0)
        return;
    search->count++;
    search->owner->orphans.has_seen_graced |= has_grace(search->owner, pid);
}

static sweep_verdict judge_helper(pid_t pid, void *context)
{
    return getpgid(pid) == getpgrp() ? judge_child(pid, context) : SWEEP_KEEP;
}

static void on_recheck(void *context)
{
    (void)context; /* the loop has woken, and sweeps again */
}

/* What sweep_children() does, for a supervisor that is no subreaper. */
static size_t sweep_groups(supervisor *self)
{
    orphanage *orphans = &self->orphans;
    member_search search = {self, sweep_children(judge_helper, self)};
    procfs_list_processes(count_if_member, &search);
    if (search.count == 0)
        return 0;
    if (self->life.is_hurried || orphans->stage == ORPHANS_KILL) {
        reaper_signal_held_groups(self, SIGKILL);
    } else if (orphans->stage == ORPHANS_TERMINATE) {
        reaper_signal_held_groups(self, SIGTERM);
        reaper_signal_held_groups(self, SIGCONT);
    }
    orphans->recheck.expired = on_recheck;
    loop_arm(&self->loop, &orphans->recheck, deadline_after_ms(RECHECK_MS));
    return search.count;
}

static void on_timer(void *context)
{
    orphanage *orphans = context;
    orphans->stage = orphans->stage == ORPHANS_QUIET ? ORPHANS_TERMINATE : ORPHANS_KILL;
}

/* The clock starts when no process with a claim to the whole grace is left. */
static void advance_stage(supervisor *self)
{
    orphanage *orphans = &self->orphans;
    int64_t grace_ms = self->job->settings.grace.value_ms, linger_ms = grace_ms < LINGER_MS ? grace_ms : LINGER_MS;
    if (orphans->stage == ORPHANS_NEW && !orphans->has_seen_graced) {
        orphans->stage = ORPHANS_QUIET;
        orphans->timer = (timer){.expired = on_timer, .context = orphans};
        loop_arm(&self->loop, &orphans->timer, deadline_after_ms(linger_ms / QUIET_PART));
    } else if (orphans->stage == ORPHANS_TERMINATE) {
        orphans->stage = ORPHANS_TERMINATED;
        loop_arm(&self->loop, &orphans->timer, deadline_after_ms(linger_ms - linger_ms / QUIET_PART));
    }
}

bool orphans_sweep(supervisor *self, bool everything)
{
    helpers_dismiss(self);
    bool has_custody = self->template.custody != CUSTODY_NONE; /* it must outlast the ranks' groups */
    if (everything && !has_custody)
        forking_dismiss(self);
    self->orphans.has_seen_graced = false;
    if ((self->front->is_subreaper ? sweep_children(judge_child, self) : sweep_groups(self)) > 0) {
        advance_stage(self);
        return false;
    }
    if (!self->front->is_subreaper)
        reaper_release_groups(self);
    if (has_custody) /* the template's answer, or its end, wakes the loop */
        return false;
    loop_arm(&self->loop, &self->orphans.timer, NO_DEADLINE);
    loop_arm(&self->loop, &self->orphans.recheck, NO_DEADLINE);
    free(self->orphans.graced);
    self->orphans = (orphanage){0};

    /* The owner of GPU memory goes last, when no process is left that could have that memory open. */
    if (self->owner_pid != 0)
        kill(self->owner_pid, SIGKILL);
    return self->owner_pid == 0;
}
