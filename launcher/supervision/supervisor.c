/* Runs the supervisor's loop. The parts tell the lifecycle what happens, and this file alone carries out the
 * lifecycle's orders. */
#include "supervision/supervisor.h"

#include <sys/signalfd.h>
#include <sys/socket.h>

#include "io/say.h"
#include "launcher_api/base.h"
#include "process/child.h"
#include "supervision/parts.h"
#include "supervision/summary.h"
#include "supervision/watchdog.h"

enum {
    SETTLE_MS = 3000, /* enough for an interpreter to tear itself down */
    DRAIN_MS = 2000   /* for a slow reader or disk, once the job has been told to end */
};

typedef struct {
    setup *setup;
    const guardian_link *guardian;
    report_file *report;
    supervisor_parts *parts;

    watch signals;
    watch guardian_socket;
    timer phase_timer;
    timer timeout;
    bool is_suspended;    /* by Ctrl-Z */
    int64_t cut_short_ns; /* when the job was told to end, or 0 */
} supervisor;

static void signal_groups(const supervisor_parts *parts, int signal_number)
{
    ranks_signal_groups(&parts->ranks, signal_number);
    /* The template may have been stopped a moment before its MESSAGE_READY was read, so SIGCONT always goes there. */
    if (template_runs_program(&parts->template) || signal_number == SIGCONT)
        child_signal_group(parts->template.pid, signal_number);
}

static void tell_signal(supervisor_parts *parts, lifecycle_event_kind kind, int signal_number)
{
    lifecycle_step(&parts->life, (lifecycle_event){.kind = kind, .signal = signal_number});
}

/* A scheduler may signal every process of the job. Stopping twice is harmless, but other signals count only when they
 * come through the guardian, so that each reaches the ranks once. */
static void on_signal(void *context, uint32_t events)
{
    (void)events;
    supervisor *self = context;
    struct signalfd_siginfo info;
    if (read(self->signals.fd, &info, sizeof info) != sizeof info)
        return;
    if (info.ssi_signo == SIGCHLD)
        reaper_collect(&self->parts->reaper, (pid_t)info.ssi_pid);
    else if (sigismember(&self->guardian->stop_signals, (int)info.ssi_signo))
        tell_signal(self->parts, EVENT_STOP, (int)info.ssi_signo);
}

static void on_guardian(void *context, uint32_t events)
{
    (void)events;
    supervisor *self = context;
    supervisor_parts *parts = self->parts;
    unsigned char number = 0;
    if (recv(self->guardian_socket.fd, &number, sizeof number, MSG_DONTWAIT) <= 0) { /* it was killed */
        loop_drop(&parts->loop, &self->guardian_socket);
        number = SIGKILL;
    }
    if (number == WATCHDOG_PING) {
        socket_send_byte(self->guardian_socket.fd, WATCHDOG_PING);
    } else if (number == SIGKILL) {
        tell_signal(parts, EVENT_KILL, number);
    } else if (sigismember(&self->guardian->stop_signals, number)) {
        tell_signal(parts, EVENT_STOP, number);
    } else if (number == SIGTSTP || number == SIGCONT) {
        /* The ranks' groups are orphaned, and the kernel ignores SIGTSTP for those. */
        self->is_suspended = number == SIGTSTP;
        stall_suspend(&parts->inspector.stall, self->is_suspended);
        output_resize(parts->output);
        signal_groups(parts, self->is_suspended ? SIGSTOP : SIGCONT);
    } else if (number == SIGWINCH) {
        output_resize(parts->output);
        signal_groups(parts, SIGWINCH);
    } else {
        ranks_signal(&parts->ranks, number);
    }
}

static void on_phase_timer(void *life)
{
    lifecycle_tell(life, EVENT_TIMER);
}

static void on_timeout(void *life)
{
    lifecycle_tell(life, EVENT_TIMEOUT);
}

static void set_timer(supervisor *self, lifecycle_timer kind)
{
    int64_t grace_ms = self->setup->settings.grace.value_ms;
    int64_t grace_left_ms = grace_ms - (clock_now_ns() - self->cut_short_ns) / NS_PER_MS;
    const int64_t after_ms[] = {
        [TIMER_OFF] = -1,
        [TIMER_SETTLE] = grace_ms < SETTLE_MS ? grace_ms : SETTLE_MS,
        [TIMER_GRACE] = grace_ms,
        [TIMER_DRAIN] = DRAIN_MS,
        [TIMER_SAVE] = grace_left_ms > DRAIN_MS ? grace_left_ms : DRAIN_MS,
    };
    loop_arm(&self->parts->loop, &self->phase_timer, deadline_after_ms(after_ms[kind]));
}

static void stop_ranks(supervisor_parts *parts, int signal_number)
{
    reaper_collect(&parts->reaper, 0); /* a rank that has ended already is not to count as signalled */
    ranks_note_stop(&parts->ranks, signal_number);
    orphans_grant_grace(&parts->orphans, signal_number);
    signal_groups(parts, signal_number);
    signal_groups(parts, SIGCONT); /* a stopped process acts on no other signal */
}

static void begin_attempt(supervisor *self)
{
    supervisor_parts *parts = self->parts;
    attempt_begin(&parts->attempt, parts->life.attempt);
    output_begin_attempt(parts->output, parts->life.attempt);
    keeper_begin_attempt(&parts->keeper);
    inspector_begin_attempt(&parts->inspector);
    rankrun_status status = RANKRUN_OK;
    if (parts->life.attempt > 0) {
        store_restart(&parts->bundles, lifecycle_is_last_attempt(&parts->life));
        publications_restart(&parts->published, !lifecycle_is_last_attempt(&parts->life));
        status = loading_refresh(&parts->loading, &self->setup->host);
    }
    if (status == RANKRUN_OK)
        status = attempt_open(&parts->attempt, &self->setup->launch.common_env);
    if (status == RANKRUN_OK)
        status = loading_start(&parts->loading);
    ranks_begin_attempt(&parts->ranks, status == RANKRUN_OK);
    if (status != RANKRUN_OK)
        lifecycle_break(&parts->life, EXIT_LAUNCHER_FAILED);
    say(SAY_DETAIL, "attempt %d of run %s, with master port %d", parts->life.attempt,
        text_quote(parts->attempt.run_id).text, parts->attempt.master_port);
}

static void end_attempt(supervisor *self)
{
    supervisor_parts *parts = self->parts;
    output_end_attempt(parts->output);
    if (!self->setup->layout.has_model && !lifecycle_will_restart(&parts->life))
        publications_warn_of_unused_patterns(&parts->published);
    if (lifecycle_exit_status(&parts->life) == 0)
        keeper_warn_of_unfinished(&parts->keeper);
    summary_write(&parts->ranks, &parts->inspector, parts->template.has_failed ? parts->template.group : 0,
                  self->report);
    server_end_attempt(&parts->server);
    attempt_close(&parts->attempt);
}

static bool forks_ranks(const supervisor *self)
{
    return self->setup->settings.start_method.value != START_SPAWN;
}

/* One at a time, so that the loop handles signals and exits in between. */
static void spawn_next_rank(supervisor *self)
{
    supervisor_parts *parts = self->parts;
    int local_rank = parts->ranks.started_count, exit_status = EXIT_LAUNCHER_FAILED;
    scoped(child_inputs_close) child_inputs inputs;
    pid_t pid = 0;
    if (spawner_rank_inputs(&parts->spawner, local_rank, &inputs) == RANKRUN_OK)
        exit_status = spawner_run(&parts->spawner, ROLE_RANK, local_rank, &inputs, &pid);
    else
        error_prefix("cannot start rank %d", self->setup->plan.first_rank + local_rank);
    if (exit_status == 0)
        ranks_add(&parts->ranks, pid);
    else
        lifecycle_break(&parts->life, exit_status);
}

/* Starts what it can without waiting, and returns whether there may be more of that. */
static bool start_ranks(supervisor *self)
{
    supervisor_parts *parts = self->parts;
    if (forks_ranks(self)) {
        template_fork_ranks(&parts->template);
        return false;
    }
    spawn_next_rank(self);
    if (parts->ranks.started_count == parts->ranks.count)
        ranks_end_start(&parts->ranks);
    return true;
}

static void cancel_start(supervisor *self)
{
    if (forks_ranks(self))
        template_cancel_forks(&self->parts->template);
    ranks_end_start(&self->parts->ranks);
}

/* Ends the load and the use of the GPU owner, and goes on as orphans_sweep(). */
static bool sweep(supervisor_parts *parts, bool everything)
{
    loading_cancel(&parts->loading);
    fd_close(&parts->gpu.allocator_fd);
    return orphans_sweep(&parts->orphans, everything);
}

static void carry_out(supervisor *self, lifecycle_orders orders)
{
    supervisor_parts *parts = self->parts;
    if (orders.timer != TIMER_UNCHANGED)
        set_timer(self, orders.timer);
    if (orders.inspect)
        inspector_take_stacks(&parts->inspector);
    if (orders.signal != 0)
        stop_ranks(parts, orders.signal);
    if (parts->ranks.is_starting && !lifecycle_keeps_start(&parts->life))
        cancel_start(self);
    if (orders.end_attempt)
        end_attempt(self);
    if (orders.start_attempt)
        begin_attempt(self);
}

/* Does the next thing that needs no waiting, and returns whether the loop may sleep. */
static bool advance(supervisor *self)
{
    supervisor_parts *parts = self->parts;
    lifecycle *life = &parts->life;
    if (output_reader_closed(parts->output))
        lifecycle_tell(life, EVENT_READER_GONE);
    if (self->cut_short_ns == 0 && lifecycle_is_cut_short(life))
        self->cut_short_ns = clock_now_ns();
    carry_out(self, controller_filter(&parts->controller, lifecycle_take_orders(life)));

    lifecycle_phase phase = life->phase;
    bool has_more = false, is_saved = lifecycle_wants_save(life) && keeper_save(&parts->keeper);
    if (phase < PHASE_SWEEPING)
        loading_continue(&parts->loading);
    if (phase == PHASE_RUNNING && parts->ranks.is_starting)
        has_more = !self->is_suspended && start_ranks(self);
    else if (phase == PHASE_RUNNING && life->is_starting && !template_awaits_wrapper(&parts->template))
        lifecycle_tell(life, EVENT_ALL_STARTED);
    else if (phase == PHASE_SWEEPING && sweep(parts, !lifecycle_will_restart(life)))
        lifecycle_tell(life, EVENT_SWEPT);
    else if (phase == PHASE_DRAINING && output_is_flushed(parts->output))
        lifecycle_tell(life, EVENT_DRAINED);
    else if (phase == PHASE_SAVING && is_saved)
        lifecycle_tell(life, EVENT_SAVED);
    controller_report(&parts->controller, parts->ranks.is_starting);
    return !has_more && phase == life->phase && !lifecycle_has_orders(life);
}

static rankrun_status open_events(supervisor *self)
{
    supervisor_parts *parts = self->parts;
    rankrun_status status = loop_open(&parts->loop);
    if (status != RANKRUN_OK)
        return status;
    self->signals = (watch){self->guardian->signal_fd, on_signal, self, 0};
    self->guardian_socket = (watch){self->guardian->socket_fd, on_guardian, self, 0};
    self->phase_timer = (timer){.expired = on_phase_timer, .context = &parts->life};
    self->timeout = (timer){.expired = on_timeout, .context = &parts->life};
    loop_arm(&parts->loop, &self->timeout, deadline_after_ms(self->setup->settings.timeout.value_ms));
    if (!loop_watch(&parts->loop, &self->signals, EPOLLIN) ||
        !loop_watch(&parts->loop, &self->guardian_socket, EPOLLIN))
        return error_system("cannot watch for signals");
    return RANKRUN_OK;
}

static job_outcome outcome_of(const lifecycle *life)
{
    if (life->stop_signal != 0)
        return OUTCOME_STOPPED;
    if (life->timed_out)
        return OUTCOME_TIMED_OUT;
    if (life->broken_status != 0)
        return OUTCOME_ERROR;
    return life->blame != BLAME_NONE ? OUTCOME_FAILED : OUTCOME_SUCCEEDED;
}

/* A disk task that hangs in the kernel cannot die, and is left behind. */
static void end_disk_task(supervisor *self)
{
    supervisor_parts *parts = self->parts;
    keeper_give_up(&parts->keeper);
    set_timer(self, TIMER_DRAIN);
    while (keeper_disk_pid(&parts->keeper) != 0 && self->phase_timer.is_armed)
        loop_turn(&parts->loop, true);
}

static supervisor_result conclude(supervisor *self)
{
    supervisor_parts *parts = self->parts;
    while (!sweep(parts, true)) /* a template that was kept for a restart that did not come */
        loop_turn(&parts->loop, true);
    end_disk_task(self);
    output_close(memory_take(&parts->output));
    json_auto_t *kept = keeper_describe(&parts->keeper);
    job_outcome outcome = outcome_of(&parts->life);
    job_ending ending = {outcome,
                         lifecycle_exit_status(&parts->life),
                         parts->life.error,
                         parts->attempt.run_id,
                         self->setup->plan.world_size,
                         self->setup->place.node_rank,
                         kept};
    if (outcome == OUTCOME_SUCCEEDED && say_loss_at(0)) {
        ending.outcome = OUTCOME_ERROR;
        ending.exit_status = EXIT_LAUNCHER_FAILED;
    }
    if (!report_file_write(self->report, &ending) && ending.exit_status == 0)
        ending.exit_status = EXIT_LAUNCHER_FAILED;
    return (supervisor_result){outcome, ending.exit_status};
}

supervisor_result supervisor_run(setup *prepared, const guardian_link *guardian, report_file *report, handover *kept)
{
    supervisor self = {.setup = prepared, .guardian = guardian, .report = report};
    scoped(parts_close) supervisor_parts parts = {0}; /* closed before `self` ends, since the loop has its timers */
    self.parts = &parts;
    parts_wire(&parts, prepared, guardian, kept != NULL);
    rankrun_status status = open_events(&self);
    if (status == RANKRUN_OK)
        status = parts_open(&parts, prepared);
    if (status != RANKRUN_OK) {
        int exit_status = status == RANKRUN_E_INVALID ? EXIT_REFUSED : EXIT_LAUNCHER_FAILED;
        say(SAY_ERROR, "%s", rankrun_last_error());
        report_file_write_error(report, exit_status, rankrun_last_error());
        return (supervisor_result){OUTCOME_ERROR, exit_status};
    }
    if (kept)
        handover_restore(kept, &parts.published);
    lifecycle_begin(&parts.life, prepared->settings.max_restarts.value);
    parts.life.must_save = prepared->settings.keep_dir.value != NULL;
    while (parts.life.phase != PHASE_DONE)
        loop_turn(&parts.loop, advance(&self));
    if (kept)
        handover_save(&parts.published, guardian->socket_fd);
    return conclude(&self);
}
