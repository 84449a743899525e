/* The supervisor's loop: it feeds signals and timers to the lifecycle, and carries out its orders. */
#include "supervision/supervisor.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/exit.h"
#include "base/scoped.h"
#include "io/say.h"
#include "supervision/port.h"
#include "supervision/state.h"
#include "supervision/watchdog.h"

enum {
    SETTLE_MS = 3000,   /* enough for an interpreter to tear itself down */
    DRAIN_MS = 2000,    /* for a slow reader, once the job has been told to end */
    LOWEST_LINK_FD = 20 /* clear of the numbers that shell wrappers use */
};

static void note_signal(supervisor *self, lifecycle_event_kind kind, int signal_number)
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
        reaper_collect(self, (pid_t)info.ssi_pid);
    else if (sigismember(&self->front->stop_signals, (int)info.ssi_signo))
        note_signal(self, EVENT_STOP, (int)info.ssi_signo);
}

static void resize(supervisor *self)
{
    output_resize(self->output);
    children_signal_groups(self, SIGWINCH);
}

static void on_guardian(void *context, uint32_t events)
{
    (void)events;
    supervisor *self = context;
    unsigned char number = 0;
    if (recv(self->guardian_line.fd, &number, sizeof number, MSG_DONTWAIT) <= 0) { /* it was killed */
        loop_drop(&self->loop, &self->guardian_line);
        number = SIGKILL;
    }
    if (number == WATCHDOG_PING) {
        send(self->guardian_line.fd, &number, sizeof number, MSG_DONTWAIT | MSG_NOSIGNAL);
    } else if (number == SIGKILL) {
        note_signal(self, EVENT_KILL, number);
    } else if (sigismember(&self->front->stop_signals, number)) {
        note_signal(self, EVENT_STOP, number);
    } else if (number == SIGTSTP || number == SIGCONT) {
        /* The ranks' groups are orphaned, and the kernel ignores SIGTSTP for those. */
        self->is_suspended = number == SIGTSTP;
        output_resize(self->output);
        children_signal_groups(self, self->is_suspended ? SIGSTOP : SIGCONT);
    } else if (number == SIGWINCH) {
        resize(self);
    } else {
        children_signal_ranks(self, number);
    }
}

static void on_timer(void *context)
{
    supervisor_note(context, EVENT_TIMER);
}

static void on_timeout(void *context)
{
    supervisor_note(context, EVENT_TIMEOUT);
}

static void set_timer(supervisor *self, lifecycle_timer kind)
{
    int64_t grace_ms = self->job->settings.grace.value_ms;
    const int64_t after_ms[] = {
        [TIMER_OFF] = -1,
        [TIMER_SETTLE] = grace_ms < SETTLE_MS ? grace_ms : SETTLE_MS,
        [TIMER_GRACE] = grace_ms,
        [TIMER_DRAIN] = DRAIN_MS,
    };
    loop_arm(&self->loop, &self->phase_timer, deadline_after_ms(after_ms[kind]));
}

static void carry_out(supervisor *self, lifecycle_orders orders)
{
    if (orders.timer != TIMER_UNCHANGED)
        set_timer(self, orders.timer);
    if (orders.signal != 0)
        children_stop(self, orders.signal);
    if (self->is_starting && self->life.phase != PHASE_RUNNING)
        start_cancel(self);
    if (orders.end_attempt)
        attempt_end(self);
    if (orders.start_attempt)
        attempt_begin(self);
}

/* Does the next thing that needs no waiting, and returns whether the loop may sleep. */
static bool advance(supervisor *self)
{
    if (output_reader_closed(self->output))
        supervisor_note(self, EVENT_READER_GONE);
    carry_out(self, controller_filter(&self->controller, lifecycle_take_orders(&self->life)));

    lifecycle_phase phase = self->life.phase;
    bool has_more = false;
    if (phase == PHASE_RUNNING && self->is_starting && !self->is_suspended)
        has_more = start_continue(self);
    else if (phase == PHASE_RUNNING && !self->is_starting && self->life.is_starting && !forking_awaits_wrapper(self))
        supervisor_note(self, EVENT_ALL_STARTED);
    else if (phase == PHASE_SWEEPING && orphans_sweep(self, !lifecycle_will_restart(&self->life)))
        supervisor_note(self, EVENT_SWEPT);
    else if (phase == PHASE_DRAINING && output_is_flushed(self->output))
        supervisor_note(self, EVENT_DRAINED);
    controller_report(&self->controller, self->is_starting);
    return !has_more && phase == self->life.phase && !lifecycle_has_orders(&self->life);
}

static rankrun_status open_events(supervisor *self)
{
    rankrun_status status = loop_open(&self->loop);
    if (status != RANKRUN_OK)
        return status;
    self->signals = (watch){self->front->signal_fd, on_signal, self, 0};
    self->guardian_line = (watch){self->front->line_fd, on_guardian, self, 0};
    self->phase_timer = (timer){.expired = on_timer, .context = self};
    self->timeout = (timer){.expired = on_timeout, .context = self};
    loop_arm(&self->loop, &self->timeout, deadline_after_ms(self->job->settings.timeout.value_ms));
    if (!loop_watch(&self->loop, &self->signals, EPOLLIN) || !loop_watch(&self->loop, &self->guardian_line, EPOLLIN))
        return error_system("cannot watch for signals");

    self->null_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (self->null_fd < 0)
        return error_system("cannot open /dev/null");
    self->link_fd = fcntl(self->null_fd, F_DUPFD_CLOEXEC, LOWEST_LINK_FD);
    if (self->link_fd < 0)
        self->link_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (self->link_fd < 0)
        return error_system("cannot open /dev/null");
    self->links = calloc((size_t)self->plan->local_size, sizeof *self->links);
    self->ranks = calloc((size_t)self->plan->local_size, sizeof *self->ranks);
    return self->links && self->ranks ? RANKRUN_OK : error_no_memory();
}

/* Returns 0, or the exit status. */
static int supervisor_open(supervisor *self)
{
    const config *settings = &self->job->settings;
    snprintf(self->run_id, sizeof self->run_id, "%s", self->job->place.run_id);
    if (!*self->run_id)
        run_id_make(self->run_id, sizeof self->run_id);
    rankrun_status status = open_events(self);
    if (status == RANKRUN_OK) // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): `ranks` stays in *self
        status = controller_open(&self->controller, &self->loop, self->job, &self->life, self->ranks);
    if (status == RANKRUN_OK)
        status = output_open(&self->loop, settings, self->run_id, self->plan->local_size, self->plan->first_rank,
                             &self->output);
    return status == RANKRUN_OK ? 0 : status == RANKRUN_E_INVALID ? EXIT_REFUSED : EXIT_LAUNCHER_FAILED;
}

static const char *outcome_name(const lifecycle *life, int exit_status)
{
    if (life->stop_signal != 0)
        return "stopped";
    if (life->timed_out)
        return "timed_out";
    if (exit_status == 0)
        return "succeeded";
    return life->broken_status == 0 && life->blame != BLAME_NONE ? "failed" : "error";
}

static int conclude(supervisor *self)
{
    while (!orphans_sweep(self, true)) /* a template that was kept for a restart that did not come */
        loop_turn(&self->loop, true);
    output_close(memory_take(&self->output));
    int exit_status = lifecycle_exit_status(&self->life);
    if (exit_status == 0 && say_loss_at(0))
        exit_status = EXIT_LAUNCHER_FAILED;

    job_ending ending = {outcome_name(&self->life, exit_status),
                         exit_status,
                         self->error,
                         self->run_id,
                         self->plan->world_size,
                         self->job->place.node_rank};
    if (record_write(self->record, &ending) == RANKRUN_OK)
        return exit_status;
    say(SAY_ERROR, "%s", rankrun_last_error());
    return exit_status != 0 ? exit_status : EXIT_LAUNCHER_FAILED;
}

int supervisor_run(setup *job, const guardian *front, record *report)
{
    supervisor self = {
        .job = job,
        .plan = &job->plan,
        .front = front,
        .record = report,
        .control_block_fd = -1,
        .exception_log_fd = -1,
        .port_claim_fd = -1,
        .allocator_fd = -1,
        .loader_socket.fd = -1,
        .template.socket.fd = -1,
    };
    int exit_status = supervisor_open(&self);
    if (exit_status != 0) {
        say(SAY_ERROR, "%s", rankrun_last_error());
        record_write_error(report, exit_status, rankrun_last_error());
    } else {
        lifecycle_begin(&self.life, job->settings.max_restarts.value);
        while (self.life.phase != PHASE_DONE)
            loop_turn(&self.loop, advance(&self));
        exit_status = conclude(&self);
    }
    depot_close(&self.depot);
    controller_close(&self.controller);
    free(self.ranks);
    free(self.links);
    return exit_status;
}
