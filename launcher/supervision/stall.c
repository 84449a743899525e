/* Tells a stall from a pause that is not the job's fault. In doubt it starts the clock again, since a false alarm can
 * cost a job, and a late one only time. */
#include "supervision/stall.h"

#include "io/say.h"

/* A timer that is this late shows that the launcher was frozen too, as when a scheduler suspends the job. */
#define FROZEN_NS (2000 * NS_PER_MS)

static int64_t timeout_ns(const stall_watch *self)
{
    return self->settings->stall_timeout.value_ms * NS_PER_MS;
}

static int64_t last_progress_ns(const stall_watch *self)
{
    const rank_table *ranks = self->ranks;
    int64_t last_ns = clock_later(ranks->attempt->started_ns, self->loading->heard_ns);
    last_ns = clock_later(last_ns, output_last_write_ns(ranks->output, OUTPUT_TEMPLATE));
    for (int i = 0; i < ranks->started_count; i++)
        last_ns = clock_later(last_ns, ranks_last_progress_ns(ranks, i));
    return last_ns;
}

static void check_at(stall_watch *self, int64_t due_ns)
{
    self->due_ns = due_ns;
    loop_arm(self->loop, &self->check, due_ns);
}

/* Whether the time has run out on a stall that has not been reported. If not, the next check is set. */
static bool is_overdue(stall_watch *self)
{
    if (self->ranks->life->phase != PHASE_RUNNING)
        return false;
    int64_t now_ns = clock_now_ns(), progress_ns = self->progress_ns;
    bool is_held_up = output_holds_ranks_up(self->ranks->output) || keeper_is_reading(self->ranks->server->keeper);
    if (self->is_suspended || is_held_up || progress_ns == self->record.began_ns)
        self->excused_ns = now_ns;
    int64_t due_ns = clock_later(progress_ns, self->excused_ns) + timeout_ns(self);
    if (now_ns < due_ns)
        check_at(self, due_ns);
    return now_ns >= due_ns;
}

static void on_check(void *context)
{
    stall_watch *self = context;
    if (clock_now_ns() - self->due_ns > FROZEN_NS)
        self->excused_ns = clock_now_ns();
    self->progress_ns = last_progress_ns(self);
    self->is_suspicious = is_overdue(self);
    if (self->is_suspicious)
        self->on_suspicion(self->context);
}

void stall_begin_attempt(stall_watch *self)
{
    self->record = (stall_record){0};
    self->is_suspicious = self->was_at_prompt = false;
    self->check.expired = on_check;
    self->check.context = self;
    if (self->settings->stall_timeout.value_ms != CONFIG_NONE)
        check_at(self, clock_now_ns() + timeout_ns(self));
}

void stall_suspend(stall_watch *self, bool is_suspended)
{
    self->is_suspended = is_suspended;
    self->excused_ns = clock_now_ns();
}

bool stall_judge(stall_watch *self, survey_result found)
{
    if (!self->is_suspicious)
        return false;
    /* Nothing tells when the user left a prompt, so the period in which that happened does not count either. */
    if (found.has_debugger || self->was_at_prompt || output_shows_prompt(self->ranks->output))
        self->excused_ns = clock_now_ns();
    self->was_at_prompt = found.has_debugger;
    self->is_suspicious = false;
    if (!is_overdue(self))
        return false;

    self->record = (stall_record){self->record.count + 1, self->progress_ns, clock_now_ns()};
    check_at(self, clock_now_ns() + timeout_ns(self));
    phrase timeout = duration_text(self->settings->stall_timeout.value_ms);
    say(SAY_ERROR, "no progress for %s", timeout.text);
    if (found.stacks)
        stacks_say(found.stacks);
    if (self->settings->on_stall.value == ON_STALL_FAIL) {
        error_format(
            "the ranks were stopped after %s with no progress; if they were only slow, raise \"stall_timeout\" or "
            "send heartbeats",
            timeout.text);
        lifecycle_fail(self->ranks->life, EXIT_TIMED_OUT);
    }
    return true;
}
