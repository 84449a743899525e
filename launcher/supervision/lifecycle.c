/* The job's state machine. It makes no system call. */
#include "supervision/lifecycle.h"

#include <signal.h>
#include <stdio.h>

#include "launcher_api/base.h"

static void start_attempt(lifecycle *self, int attempt)
{
    self->phase = PHASE_RUNNING;
    self->attempt = attempt;
    self->is_starting = true;
    self->wants_stacks = false;
    self->blame = BLAME_NONE;
    self->failed_rank = -1;
    self->failed_status = 0;
    self->error[0] = '\0';
    self->orders.start_attempt = true;
}

void lifecycle_begin(lifecycle *self, int max_restarts)
{
    *self = (lifecycle){.max_restarts = max_restarts};
    start_attempt(self, 0);
}

bool lifecycle_is_cut_short(const lifecycle *self)
{
    return self->stop_signal != 0 || self->is_overdue;
}

bool lifecycle_keeps_start(const lifecycle *self)
{
    return self->phase == PHASE_RUNNING || self->phase == PHASE_INSPECTING;
}

bool lifecycle_is_last_attempt(const lifecycle *self)
{
    return self->attempt >= self->max_restarts;
}

bool lifecycle_will_restart(const lifecycle *self)
{
    return self->blame != BLAME_NONE && !lifecycle_is_last_attempt(self) && !lifecycle_is_cut_short(self) &&
           self->broken_status == 0 && !self->reader_gone;
}

bool lifecycle_wants_save(const lifecycle *self)
{
    bool is_over = self->phase >= PHASE_SWEEPING && !lifecycle_will_restart(self);
    return self->must_save && (is_over || lifecycle_is_cut_short(self));
}

int lifecycle_exit_status(const lifecycle *self)
{
    if (self->stop_signal != 0)
        return EXIT_SIGNAL_BASE + self->stop_signal;
    if (self->timed_out)
        return EXIT_TIMED_OUT;
    return self->broken_status != 0 ? self->broken_status : self->failed_status;
}

static void stop_ranks(lifecycle *self, int signal_number)
{
    if (self->phase >= PHASE_STOPPING)
        return;
    self->phase = PHASE_STOPPING;
    self->is_in_grace = true;
    self->orders.signal = signal_number;
    self->orders.timer = TIMER_GRACE;
}

static void inspect_and_stop(lifecycle *self)
{
    if (!self->wants_stacks) {
        stop_ranks(self, SIGTERM);
    } else if (self->phase < PHASE_INSPECTING) {
        self->phase = PHASE_INSPECTING;
        self->orders.inspect = true;
    }
}

static void kill_ranks(lifecycle *self)
{
    self->is_in_grace = false;
    if (self->phase >= PHASE_KILLING)
        return;
    self->phase = PHASE_KILLING;
    self->orders.signal = SIGKILL;
}

static void note_failure(lifecycle *self, lifecycle_event event)
{
    bool came_first = event.blame == self->blame && event.is_timed && event.failed_ns < self->failed_ns;
    if (event.blame >= self->blame && !came_first)
        return;
    self->blame = event.blame;
    self->failed_rank = event.rank;
    self->failed_status = event.status;
    self->failed_ns = event.failed_ns;
}

static void on_rank_exited(lifecycle *self, lifecycle_event event)
{
    self->running--;
    bool failed = event.status != 0;
    if (failed)
        note_failure(self, event);
    self->wants_stacks |= failed && event.has_timed_out;
    bool was_awaited = self->phase == PHASE_SETTLING && event.rank == self->awaited;
    bool misses_peer = event.blame == BLAME_PEER_GONE || event.blame == BLAME_UNSURE;
    bool awaits_peer = failed && misses_peer && event.awaited != AWAIT_NONE;
    if (awaits_peer && (self->phase == PHASE_RUNNING || was_awaited)) {
        if (self->phase == PHASE_RUNNING)
            self->orders.timer = TIMER_SETTLE;
        self->phase = PHASE_SETTLING;
        self->awaited = event.awaited;
    } else if (was_awaited || (failed && !awaits_peer)) {
        inspect_and_stop(self);
    }
}

/* A stuck reader or disk must not keep a job that was told to end. */
static void limit_last_phases(lifecycle *self)
{
    lifecycle_timer limit = self->phase == PHASE_DRAINING ? TIMER_DRAIN : TIMER_SAVE;
    if (self->phase == PHASE_DRAINING || self->phase == PHASE_SAVING)
        self->orders.timer = lifecycle_is_cut_short(self) ? limit : TIMER_OFF;
}

static void finish(lifecycle *self)
{
    bool may_save = self->must_save && self->phase != PHASE_SAVING && !self->is_hurried;
    self->phase = may_save ? PHASE_SAVING : PHASE_DONE;
    limit_last_phases(self);
}

static void on_stop(lifecycle *self, int signal_number)
{
    if (self->stop_signal != 0)
        return;
    self->stop_signal = signal_number;
    if (self->phase == PHASE_STOPPING && signal_number != SIGTERM) /* the ranks have had SIGTERM already */
        self->orders.signal = signal_number;
    stop_ranks(self, signal_number);
    limit_last_phases(self);
}

static void on_timeout(lifecycle *self)
{
    /* A job that has already failed for good keeps that status. */
    bool has_failed = self->broken_status != 0 || (self->blame != BLAME_NONE && !lifecycle_will_restart(self));
    if (lifecycle_is_cut_short(self))
        return;
    self->timed_out = !has_failed;
    self->is_overdue = true;
    self->wants_stacks |= self->timed_out;
    inspect_and_stop(self);
    limit_last_phases(self);
}

static void on_timer(lifecycle *self)
{
    if (self->phase == PHASE_SETTLING)
        inspect_and_stop(self);
    else if (self->phase == PHASE_STOPPING || self->phase == PHASE_SWEEPING)
        kill_ranks(self);
    else if (self->phase >= PHASE_DRAINING)
        finish(self);
}

static void on_swept(lifecycle *self)
{
    self->phase = PHASE_DRAINING;
    self->is_in_grace = false;
    self->orders.end_attempt = true;
    limit_last_phases(self);
}

static void on_drained(lifecycle *self)
{
    if (lifecycle_will_restart(self))
        start_attempt(self, self->attempt + 1);
    else
        finish(self);
}

void lifecycle_step(lifecycle *self, lifecycle_event event)
{
    if (self->phase == PHASE_DONE)
        return;
    switch (event.kind) {
    case EVENT_RANK_STARTED:
        self->running++;
        break;
    case EVENT_ALL_STARTED:
        self->is_starting = false;
        break;
    case EVENT_RANK_EXITED:
        on_rank_exited(self, event);
        break;
    case EVENT_FAILED:
        note_failure(self, (lifecycle_event){.rank = -1, .status = event.status, .blame = BLAME_OWN});
        stop_ranks(self, SIGTERM);
        break;
    case EVENT_BROKEN:
        if (self->broken_status == 0)
            self->broken_status = event.status;
        stop_ranks(self, SIGTERM);
        break;
    case EVENT_STOP:
        on_stop(self, event.signal);
        break;
    case EVENT_KILL:
        self->is_hurried = true;
        on_stop(self, event.signal);
        kill_ranks(self);
        if (self->phase == PHASE_SAVING)
            finish(self);
        break;
    case EVENT_TIMEOUT:
        on_timeout(self);
        break;
    case EVENT_TIMER:
        on_timer(self);
        break;
    case EVENT_INSPECTED:
        if (self->phase == PHASE_INSPECTING)
            stop_ranks(self, SIGTERM);
        break;
    case EVENT_READER_GONE:
        self->reader_gone = true;
        break;
    case EVENT_SWEPT:
        on_swept(self);
        break;
    case EVENT_DRAINED:
        on_drained(self);
        break;
    case EVENT_SAVED:
        finish(self);
        break;
    }
    bool more_to_come = lifecycle_keeps_start(self) && self->is_starting;
    if (self->phase < PHASE_SWEEPING && self->running == 0 && !more_to_come)
        self->phase = PHASE_SWEEPING;
}

void lifecycle_tell(lifecycle *self, lifecycle_event_kind kind)
{
    lifecycle_step(self, (lifecycle_event){.kind = kind});
}

static void step_with_error(lifecycle *self, lifecycle_event_kind kind, int exit_status)
{
    if (!*self->error)
        snprintf(self->error, sizeof self->error, "%s", rankrun_last_error());
    lifecycle_step(self, (lifecycle_event){.kind = kind, .status = exit_status});
}

void lifecycle_break(lifecycle *self, int exit_status)
{
    step_with_error(self, EVENT_BROKEN, exit_status);
}

void lifecycle_fail(lifecycle *self, int exit_status)
{
    step_with_error(self, EVENT_FAILED, exit_status);
}

lifecycle_orders lifecycle_take_orders(lifecycle *self)
{
    lifecycle_orders taken = self->orders;
    self->orders = (lifecycle_orders){0};
    return taken;
}

bool lifecycle_has_orders(const lifecycle *self)
{
    const lifecycle_orders *orders = &self->orders;
    return orders->start_attempt || orders->inspect || orders->signal != 0 || orders->timer != TIMER_UNCHANGED ||
           orders->end_attempt;
}
