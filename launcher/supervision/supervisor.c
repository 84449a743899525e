/* Wires the supervisor's parts together and runs its loop. The parts tell the lifecycle what happens, and this file
 * alone carries out the lifecycle's orders. */
#include "supervision/supervisor.h"

#include <sys/signalfd.h>
#include <sys/socket.h>

#include "io/say.h"
#include "launcher_api/base.h"
#include "process/child.h"
#include "supervision/controller.h"
#include "supervision/orphans.h"
#include "supervision/reaper.h"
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
    handover *handover;

    /* The parts. Each uses only those above it. */
    loop loop;
    lifecycle life;
    output *output;
    attempt attempt;
    store bundles;
    publications published;
    keeper keeper;
    gpu_owner gpu;
    server server;
    loading loading;
    spawner spawner;
    rank_table ranks;
    controller controller;
    template_process template;
    reaper reaper;
    orphans orphans;
    inspector inspector;

    watch signals;
    watch guardian_socket;
    timer phase_timer;
    timer timeout;
    bool is_suspended;    /* by Ctrl-Z */
    int64_t cut_short_ns; /* when the job was told to end, or 0 */
} supervisor;

static void signal_groups(const supervisor *self, int signal_number)
{
    ranks_signal_groups(&self->ranks, signal_number);
    /* The template may have been stopped a moment before its MESSAGE_READY was read, so SIGCONT always goes there. */
    if (template_runs_program(&self->template) || signal_number == SIGCONT)
        child_signal_group(self->template.pid, signal_number);
}

static void tell_signal(supervisor *self, lifecycle_event_kind kind, int signal_number)
{
    lifecycle_step(&self->life, (lifecycle_event){.kind = kind, .signal = signal_number});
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
        reaper_collect(&self->reaper, (pid_t)info.ssi_pid);
    else if (sigismember(&self->guardian->stop_signals, (int)info.ssi_signo))
        tell_signal(self, EVENT_STOP, (int)info.ssi_signo);
}

static void on_guardian(void *context, uint32_t events)
{
    (void)events;
    supervisor *self = context;
    unsigned char number = 0;
    if (recv(self->guardian_socket.fd, &number, sizeof number, MSG_DONTWAIT) <= 0) { /* it was killed */
        loop_drop(&self->loop, &self->guardian_socket);
        number = SIGKILL;
    }
    if (number == WATCHDOG_PING) {
        socket_send_byte(self->guardian_socket.fd, WATCHDOG_PING);
    } else if (number == SIGKILL) {
        tell_signal(self, EVENT_KILL, number);
    } else if (sigismember(&self->guardian->stop_signals, number)) {
        tell_signal(self, EVENT_STOP, number);
    } else if (number == SIGTSTP || number == SIGCONT) {
        /* The ranks' groups are orphaned, and the kernel ignores SIGTSTP for those. */
        self->is_suspended = number == SIGTSTP;
        stall_suspend(&self->inspector.stall, self->is_suspended);
        output_resize(self->output);
        signal_groups(self, self->is_suspended ? SIGSTOP : SIGCONT);
    } else if (number == SIGWINCH) {
        output_resize(self->output);
        signal_groups(self, SIGWINCH);
    } else {
        ranks_signal(&self->ranks, number);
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

static void on_server_failure(void *life)
{
    lifecycle_break(life, EXIT_LAUNCHER_FAILED);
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
    loop_arm(&self->loop, &self->phase_timer, deadline_after_ms(after_ms[kind]));
}

static void stop_ranks(supervisor *self, int signal_number)
{
    reaper_collect(&self->reaper, 0); /* a rank that has ended already is not to count as signalled */
    ranks_note_stop(&self->ranks, signal_number);
    orphans_grant_grace(&self->orphans, signal_number);
    signal_groups(self, signal_number);
    signal_groups(self, SIGCONT); /* a stopped process acts on no other signal */
}

static void begin_attempt(supervisor *self)
{
    attempt_begin(&self->attempt, self->life.attempt);
    output_begin_attempt(self->output, self->life.attempt);
    keeper_begin_attempt(&self->keeper);
    inspector_begin_attempt(&self->inspector);
    rankrun_status status = RANKRUN_OK;
    if (self->life.attempt > 0) {
        store_restart(&self->bundles, lifecycle_is_last_attempt(&self->life));
        publications_restart(&self->published, !lifecycle_is_last_attempt(&self->life));
        status = loading_refresh(&self->loading, &self->setup->host);
    }
    if (status == RANKRUN_OK)
        status = attempt_open(&self->attempt, &self->setup->launch.common_env);
    if (status == RANKRUN_OK)
        status = loading_start(&self->loading);
    ranks_begin_attempt(&self->ranks, status == RANKRUN_OK);
    if (status != RANKRUN_OK)
        lifecycle_break(&self->life, EXIT_LAUNCHER_FAILED);
    say(SAY_DETAIL, "attempt %d of run %s, with master port %d", self->life.attempt,
        text_quote(self->attempt.run_id).text, self->attempt.master_port);
}

static void end_attempt(supervisor *self)
{
    output_end_attempt(self->output);
    if (!self->setup->layout.has_model && !lifecycle_will_restart(&self->life))
        publications_warn_of_unused_patterns(&self->published);
    if (lifecycle_exit_status(&self->life) == 0)
        keeper_warn_of_unfinished(&self->keeper);
    summary_write(&self->ranks, &self->inspector, self->template.has_failed ? self->template.group : 0, self->report);
    server_end_attempt(&self->server);
    attempt_close(&self->attempt);
}

static bool forks_ranks(const supervisor *self)
{
    return self->setup->settings.start_method.value != START_SPAWN;
}

/* One at a time, so that the loop handles signals and exits in between. */
static void spawn_next_rank(supervisor *self)
{
    int local_rank = self->ranks.started_count, exit_status = EXIT_LAUNCHER_FAILED;
    scoped(child_inputs_close) child_inputs inputs;
    pid_t pid = 0;
    if (spawner_rank_inputs(&self->spawner, local_rank, &inputs) == RANKRUN_OK)
        exit_status = spawner_run(&self->spawner, ROLE_RANK, local_rank, &inputs, &pid);
    else
        error_prefix("cannot start rank %d", self->setup->plan.first_rank + local_rank);
    if (exit_status == 0)
        ranks_add(&self->ranks, pid);
    else
        lifecycle_break(&self->life, exit_status);
}

/* Starts what it can without waiting, and returns whether there may be more of that. */
static bool start_ranks(supervisor *self)
{
    if (forks_ranks(self)) {
        template_fork_ranks(&self->template);
        return false;
    }
    spawn_next_rank(self);
    if (self->ranks.started_count == self->ranks.count)
        ranks_end_start(&self->ranks);
    return true;
}

static void cancel_start(supervisor *self)
{
    if (forks_ranks(self))
        template_cancel_forks(&self->template);
    ranks_end_start(&self->ranks);
}

/* Ends the load and the use of the GPU owner, and goes on as orphans_sweep(). */
static bool sweep(supervisor *self, bool everything)
{
    loading_cancel(&self->loading);
    fd_close(&self->gpu.allocator_fd);
    return orphans_sweep(&self->orphans, everything);
}

static void carry_out(supervisor *self, lifecycle_orders orders)
{
    if (orders.timer != TIMER_UNCHANGED)
        set_timer(self, orders.timer);
    if (orders.inspect)
        inspector_take_stacks(&self->inspector);
    if (orders.signal != 0)
        stop_ranks(self, orders.signal);
    if (self->ranks.is_starting && !lifecycle_keeps_start(&self->life))
        cancel_start(self);
    if (orders.end_attempt)
        end_attempt(self);
    if (orders.start_attempt)
        begin_attempt(self);
}

/* Does the next thing that needs no waiting, and returns whether the loop may sleep. */
static bool advance(supervisor *self)
{
    lifecycle *life = &self->life;
    if (output_reader_closed(self->output))
        lifecycle_tell(life, EVENT_READER_GONE);
    if (self->cut_short_ns == 0 && lifecycle_is_cut_short(life))
        self->cut_short_ns = clock_now_ns();
    carry_out(self, controller_filter(&self->controller, lifecycle_take_orders(life)));

    lifecycle_phase phase = life->phase;
    bool has_more = false, is_saved = lifecycle_wants_save(life) && keeper_save(&self->keeper);
    if (phase < PHASE_SWEEPING)
        loading_continue(&self->loading);
    if (phase == PHASE_RUNNING && self->ranks.is_starting)
        has_more = !self->is_suspended && start_ranks(self);
    else if (phase == PHASE_RUNNING && life->is_starting && !template_awaits_wrapper(&self->template))
        lifecycle_tell(life, EVENT_ALL_STARTED);
    else if (phase == PHASE_SWEEPING && sweep(self, !lifecycle_will_restart(life)))
        lifecycle_tell(life, EVENT_SWEPT);
    else if (phase == PHASE_DRAINING && output_is_flushed(self->output))
        lifecycle_tell(life, EVENT_DRAINED);
    else if (phase == PHASE_SAVING && is_saved)
        lifecycle_tell(life, EVENT_SAVED);
    controller_report(&self->controller, self->ranks.is_starting);
    return !has_more && phase == life->phase && !lifecycle_has_orders(life);
}

static rankrun_status open_events(supervisor *self)
{
    rankrun_status status = loop_open(&self->loop);
    if (status != RANKRUN_OK)
        return status;
    self->signals = (watch){self->guardian->signal_fd, on_signal, self, 0};
    self->guardian_socket = (watch){self->guardian->socket_fd, on_guardian, self, 0};
    self->phase_timer = (timer){.expired = on_phase_timer, .context = &self->life};
    self->timeout = (timer){.expired = on_timeout, .context = &self->life};
    loop_arm(&self->loop, &self->timeout, deadline_after_ms(self->setup->settings.timeout.value_ms));
    if (!loop_watch(&self->loop, &self->signals, EPOLLIN) || !loop_watch(&self->loop, &self->guardian_socket, EPOLLIN))
        return error_system("cannot watch for signals");
    return RANKRUN_OK;
}

/* Gives each part what it uses. The output comes later, since it creates the log folder. */
static void wire_parts(supervisor *self)
{
    setup *prepared = self->setup;
    loop *events = &self->loop;
    lifecycle *life = &self->life;
    bool is_subreaper = self->guardian->is_subreaper;
    bool may_restart = prepared->settings.max_restarts.value > 0 || self->handover;
    self->published = (publications){&self->bundles, &prepared->plan, prepared->host, .may_restart = may_restart};
    self->keeper = (keeper){&prepared->plan, &self->attempt.shared,
                            .is_under_torchrun = self->handover || prepared->place.engine == ENGINE_TORCHRUN};
    self->gpu = (gpu_owner){.allocator_fd = -1};
    self->server = (server){.loop = events,
                            .bundles = &self->bundles,
                            .published = &self->published,
                            .keeper = &self->keeper,
                            .gpu = &self->gpu,
                            .shared = &self->attempt.shared,
                            .rank_count = prepared->plan.local_size,
                            .on_failure = on_server_failure,
                            .context = life};
    self->loading = (loading){.loop = events,
                              .life = life,
                              .attempt = &self->attempt,
                              .bundles = &self->bundles,
                              .published = &self->published,
                              .gpu = &self->gpu,
                              .model = &prepared->model,
                              .layout = &prepared->layout,
                              .socket.fd = -1};
    self->spawner = (spawner){.command = &prepared->launch,
                              .caller = &self->guardian->caller,
                              .may_read_stdin = self->guardian->may_read_stdin,
                              .attempt = &self->attempt,
                              .server = &self->server};
    self->ranks = (rank_table){.life = life, .attempt = &self->attempt, .server = &self->server};
    self->template = (template_process){events, life, &self->ranks, &self->spawner, is_subreaper, .socket.fd = -1};
    self->reaper = (reaper){life,       &self->ranks,        &self->template, &self->loading,
                            &self->gpu, &self->server.spool, &self->keeper,   is_subreaper};
    self->orphans = (orphans){.loop = events,
                              .life = life,
                              .settings = &prepared->settings,
                              .ranks = &self->ranks,
                              .template = &self->template,
                              .loading = &self->loading,
                              .gpu = &self->gpu,
                              .keeper = &self->keeper,
                              .is_subreaper = is_subreaper};
    self->inspector =
        (inspector){events, &self->guardian->endpoint, &self->ranks, &self->template, .loading = &self->loading};
}

static rankrun_status open_parts(supervisor *self)
{
    const plan *planned = &self->setup->plan;
    attempt_init(&self->attempt, planned);
    wire_parts(self);
    rankrun_status status = open_events(self);
    if (status == RANKRUN_OK)
        status = spawner_open(&self->spawner);
    if (status == RANKRUN_OK)
        status = keeper_open(&self->keeper);
    if (status == RANKRUN_OK)
        status = server_open(&self->server);
    if (status == RANKRUN_OK)
        status = ranks_open(&self->ranks, planned->local_size);
    if (status == RANKRUN_OK)
        status = controller_open(&self->controller, &self->loop, &self->setup->launch,
                                 &self->setup->settings.grace.value_ms, &self->life, self->ranks.each);
    if (status == RANKRUN_OK)
        status = inspector_open(&self->inspector);
    if (status == RANKRUN_OK)
        status = output_open(&self->loop, planned->settings, self->attempt.run_id, planned->local_size,
                             planned->first_rank, &self->output);
    self->loading.output = self->spawner.output = self->ranks.output = self->output;
    return status;
}

static void close_parts(supervisor *self)
{
    inspector_close(&self->inspector);
    publications_close(&self->published);
    store_close(&self->bundles);
    controller_close(&self->controller);
    ranks_close(&self->ranks);
    server_close(&self->server);
    keeper_close(&self->keeper);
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

/* One that hangs in the kernel cannot die, and is left behind. */
static void end_disk_task(supervisor *self)
{
    keeper_give_up(&self->keeper);
    set_timer(self, TIMER_DRAIN);
    while (keeper_disk_pid(&self->keeper) != 0 && self->phase_timer.is_armed)
        loop_turn(&self->loop, true);
}

static supervisor_result conclude(supervisor *self)
{
    while (!sweep(self, true)) /* a template that was kept for a restart that did not come */
        loop_turn(&self->loop, true);
    end_disk_task(self);
    output_close(memory_take(&self->output));
    json_auto_t *kept = keeper_describe(&self->keeper);
    job_outcome outcome = outcome_of(&self->life);
    job_ending ending = {outcome,
                         lifecycle_exit_status(&self->life),
                         self->life.error,
                         self->attempt.run_id,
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
    scoped(close_parts) supervisor self = {.setup = prepared, .guardian = guardian, .report = report, .handover = kept};
    rankrun_status status = open_parts(&self);
    if (status != RANKRUN_OK) {
        int exit_status = status == RANKRUN_E_INVALID ? EXIT_REFUSED : EXIT_LAUNCHER_FAILED;
        say(SAY_ERROR, "%s", rankrun_last_error());
        report_file_write_error(report, exit_status, rankrun_last_error());
        return (supervisor_result){OUTCOME_ERROR, exit_status};
    }
    if (kept)
        handover_restore(kept, &self.published);
    lifecycle_begin(&self.life, prepared->settings.max_restarts.value);
    self.life.must_save = prepared->settings.keep_dir.value != NULL;
    while (self.life.phase != PHASE_DONE)
        loop_turn(&self.loop, advance(&self));
    if (kept)
        handover_save(&self.published, guardian->socket_fd);
    return conclude(&self);
}
