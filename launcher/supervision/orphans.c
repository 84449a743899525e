/* Finds what the ranks left behind, and signals it. */
#include "supervision/orphans.h"

#include <sys/wait.h>
#include <unistd.h>

#include "process/child.h"
#include "process/procfs.h"
#include "process/sweep.h"

enum {
    LINGER_MS = 1000, /* until SIGKILL; or the grace, if that is shorter */
    WAITING_PART = 4, /* SIGTERM comes after this fraction of it */
    RECHECK_MS = 10   /* no event tells when a process that is not our child has ended */
};

/* A process that outlives the signal, and does not ignore it, is taken to be handling it. */
static void grant_if_signalled(pid_t pid, void *context)
{
    orphans *self = context;
    pid_t group = getpgid(pid);
    bool gets_signal =
        ranks_find(self->ranks, group) >= 0 || (template_runs_program(self->template) && group == self->template->pid);
    if (gets_signal && !procfs_discards_signal(pid, self->stop_signal))
        array_append(&self->graced, &pid, sizeof pid);
}

/* The signal goes to whole groups, so their members are looked for, whichever process or thread is their parent. */
void orphans_grant_grace(orphans *self, int signal_number)
{
    self->stop_signal = signal_number;
    if (signal_number != SIGKILL)
        procfs_list_processes(grant_if_signalled, self);
}

static bool has_grace(const orphans *self, pid_t pid)
{
    const pid_t *graced = self->graced.items;
    for (size_t i = 0; self->life->is_in_grace && i < self->graced.count; i++) {
        if (graced[i] == pid)
            return true;
    }
    return false;
}

static bool must_kill(const orphans *self)
{
    return self->life->is_hurried || self->stage == ORPHANS_KILL;
}

static sweep_verdict judge_child(pid_t pid, void *context)
{
    orphans *self = context;
    if (pid == self->gpu->pid || pid == keeper_disk_pid(self->keeper) ||
        (self->template->stage != TEMPLATE_NONE && getsid(pid) == self->template->group))
        return SWEEP_KEEP;
    if (has_grace(self, pid)) {
        self->has_seen_graced = true;
        return SWEEP_AWAIT;
    }
    if (pid == self->loading->pid || must_kill(self))
        return SWEEP_KILL;
    if (self->stage == ORPHANS_TERMINATE) {
        kill(pid, SIGTERM);
        kill(pid, SIGCONT);
    }
    return SWEEP_AWAIT;
}

/* With no subreaper, orphans are not our children, and are found by process group. A group may be signalled only while
 * it is held: while its leader, a rank or the template, is unreaped, so that its id cannot be another's. */
static bool holds_group(const orphans *self, pid_t group)
{
    for (int i = 0; i < self->ranks->started_count; i++) {
        if (group == self->ranks->each[i].pid)
            return self->template->parent == PARENT_HOLDING || child_is_ours(group);
    }
    /* A template that may serve a restart is left alone. */
    return group == self->template->group && self->template->stage == TEMPLATE_NONE && child_is_ours(group);
}

static void visit_held_groups(const orphans *self, void (*visit)(pid_t group, int argument), int argument)
{
    for (int i = 0; i < self->ranks->started_count; i++) {
        if (holds_group(self, self->ranks->each[i].pid))
            visit(self->ranks->each[i].pid, argument);
    }
    if (holds_group(self, self->template->group))
        visit(self->template->group, argument);
}

static void reap_leader(pid_t group, int options)
{
    waitpid(group, NULL, options);
}

static void release_groups(const orphans *self)
{
    visit_held_groups(self, child_signal_group, SIGKILL); /* /proc may have hidden a member */
    visit_held_groups(self, reap_leader, WNOHANG);
    template_release_ranks(self->template);
}

static void count_if_member(pid_t pid, void *context)
{
    orphans *self = context;
    /* It is not waited for if it has ended, or has changed its user and so cannot be signalled. */
    if (!holds_group(self, getpgid(pid)) || procfs_parent_of(pid) < 0 || kill(pid, 0) < 0)
        return;
    self->left_count++;
    self->has_seen_graced |= has_grace(self, pid);
}

static sweep_verdict judge_if_in_own_group(pid_t pid, void *context)
{
    return getpgid(pid) == getpgrp() ? judge_child(pid, context) : SWEEP_KEEP;
}

static void on_recheck(void *context)
{
    (void)context; /* the loop has woken, and sweeps again */
}

/* What sweep_children() does, for a supervisor that is no subreaper. */
static size_t sweep_groups(orphans *self)
{
    self->left_count = sweep_children(judge_if_in_own_group, self);
    procfs_list_processes(count_if_member, self);
    if (self->left_count == 0)
        return 0;
    if (must_kill(self)) {
        visit_held_groups(self, child_signal_group, SIGKILL);
    } else if (self->stage == ORPHANS_TERMINATE) {
        visit_held_groups(self, child_signal_group, SIGTERM);
        visit_held_groups(self, child_signal_group, SIGCONT);
    }
    self->recheck.expired = on_recheck;
    loop_arm(self->loop, &self->recheck, deadline_after_ms(RECHECK_MS));
    return self->left_count;
}

static void on_stage_timer(void *context)
{
    orphans *self = context;
    self->stage = self->stage == ORPHANS_WAITING ? ORPHANS_TERMINATE : ORPHANS_KILL;
}

/* Their time starts when no process that has the whole grace is left. */
static void advance_stage(orphans *self)
{
    int64_t grace_ms = self->settings->grace.value_ms, linger_ms = grace_ms < LINGER_MS ? grace_ms : LINGER_MS;
    if (self->stage == ORPHANS_NEW && !self->has_seen_graced) {
        self->stage = ORPHANS_WAITING;
        self->stage_timer = (timer){.expired = on_stage_timer, .context = self};
        loop_arm(self->loop, &self->stage_timer, deadline_after_ms(linger_ms / WAITING_PART));
    } else if (self->stage == ORPHANS_TERMINATE) {
        self->stage = ORPHANS_TERMINATED;
        loop_arm(self->loop, &self->stage_timer, deadline_after_ms(linger_ms - linger_ms / WAITING_PART));
    }
}

bool orphans_sweep(orphans *self, bool everything)
{
    bool template_holds_ranks = self->template->parent != PARENT_NONE; /* then it must outlast their groups */
    if (everything && !template_holds_ranks)
        template_dismiss(self->template);
    self->has_seen_graced = false;
    if ((self->is_subreaper ? sweep_children(judge_child, self) : sweep_groups(self)) > 0) {
        advance_stage(self);
        return false;
    }
    if (!self->is_subreaper)
        release_groups(self);
    if (template_holds_ranks) /* its answer, or its end, wakes the loop */
        return false;
    loop_arm(self->loop, &self->stage_timer, NO_DEADLINE);
    loop_arm(self->loop, &self->recheck, NO_DEADLINE);
    array_free(&self->graced);
    self->stage = ORPHANS_NEW;

    /* The GPU owner goes last, when no process is left that could have its memory open. */
    if (self->gpu->pid != 0)
        kill(self->gpu->pid, SIGKILL);
    return self->gpu->pid == 0;
}
