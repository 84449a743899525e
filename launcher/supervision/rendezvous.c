/* Runs one supervisor for each round of torchrun's rendezvous. */
#include "supervision/rendezvous.h"

#include <poll.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "io/loop.h"
#include "io/say.h"
#include "launcher_api/ipc.h"
#include "output/sink.h"
#include "process/child.h"
#include "process/sweep.h"
#include "process/torchrun.h"
#include "supervision/supervisor.h"
#include "supervision/watchdog.h"

enum {
    NO_STATUS = -1
};

typedef enum {
    ATTEMPT_IS_LAST, /* the launcher could not go on, or nothing reads its output */
    ATTEMPT_FAILED,  /* a restart may follow */
    ATTEMPT_FINISHED /* all ranks succeeded, though a failed write may have changed the exit status */
} attempt_result;

/* A supervisor's last message: what its exit status does not tell. */
typedef struct {
    attempt_result result;
    char loss[SAY_LOSS_BYTES]; /* its first failed write, or "" */
} attempt_summary;

typedef struct {
    setup *setup;
    const guardian_link *guardian;
    report_file *report;
    torchrun agent;
    int guardian_fd; /* -1 once the guardian is gone */
    int64_t deadline_ns;
    int stop_signal;
    bool is_suspended;
    handover kept;

    /* The latest attempt. */
    cluster_round round;
    pid_t supervisor;  /* 0 once it has ended */
    int supervisor_fd; /* to the supervisor, this process is the guardian at the other end */
    int worker_fd;     /* ends when torchrun stops its worker, which then waits for it to be closed */
    bool is_worker_held;
    bool is_stopped_by_torchrun;
    int exit_status; /* NO_STATUS while it runs, and if torchrun stopped it */
    attempt_result result;
    bool ended_job; /* nothing was to follow it */
    int failure_count;
    bool declines_restart; /* torchrun would restart an attempt that must be the last */

    phrase error; /* why this process cannot go on */
} rendezvous;

static bool has_timed_out(const rendezvous *self)
{
    return clock_now_ns() >= self->deadline_ns;
}

static bool must_end(const rendezvous *self)
{
    return self->stop_signal != 0 || *self->error.text || self->declines_restart || has_timed_out(self);
}

static bool has_restarts_left(const rendezvous *self)
{
    return self->failure_count <= self->setup->place.max_restarts;
}

static void note_error(rendezvous *self)
{
    snprintf(self->error.text, sizeof self->error.text, "%s", rankrun_last_error());
}

/* Passes a signal or a watchdog ping on to the supervisor. */
static void relay(rendezvous *self, int number)
{
    if (self->stop_signal == 0 && (number == SIGKILL || sigismember(&self->guardian->stop_signals, number) == 1))
        self->stop_signal = number;
    if (number == SIGTSTP || number == SIGCONT)
        self->is_suspended = number == SIGTSTP;
    if (self->supervisor == 0)
        return;
    socket_send_byte(self->supervisor_fd, number);
    if (must_end(self)) /* somebody may have stopped it, and the guardian can continue only its own child */
        kill(self->supervisor, SIGCONT);
}

static void on_guardian(rendezvous *self)
{
    unsigned char number;
    if (recv(self->guardian_fd, &number, sizeof number, MSG_DONTWAIT) <= 0) {
        self->guardian_fd = -1;
        number = SIGKILL;
    }
    relay(self, number);
}

static void on_supervisor(rendezvous *self)
{
    static union {
        attempt_summary summary;
        char request[sizeof(message_head) + REQUEST_TEXT_BYTES];
    } received;
    scoped(fd_list_close) fd_list fds = {.count = 0};
    ssize_t size_bytes = socket_receive(self->supervisor_fd, &received, sizeof received, &fds, MSG_DONTWAIT);
    if (fds.count > 0) {
        handover_add(&self->kept, &received, (size_t)size_bytes, &fds);
    } else if (size_bytes == sizeof received.summary) {
        self->result = received.summary.result;
        if (*received.summary.loss)
            say_keep_loss(received.summary.loss); /* later supervisors inherit it */
    } else if (size_bytes > 0) {                  /* the answer to a ping */
        socket_send_byte(self->guardian_fd, WATCHDOG_PING);
    } else {
        fd_close(&self->supervisor_fd);
    }
}

/* No round can begin while a worker lives. So with a keep_dir, no node restores until every node has written. */
static void on_worker_stopped(rendezvous *self)
{
    self->is_worker_held = self->supervisor != 0 && self->setup->settings.keep_dir.value;
    if (!self->is_worker_held)
        fd_close(&self->worker_fd);
    if (self->supervisor == 0 || self->is_stopped_by_torchrun || must_end(self))
        return;
    self->is_stopped_by_torchrun = true;
    say(SAY_NOTICE, "torchrun is stopping this node's ranks: another node has failed, joined or left");
    socket_send_byte(self->supervisor_fd, SIGTERM);
}

/* Gives torchrun the attempt's status, as its worker's. It then waits, for minutes if another node is slow or gone. */
static void tell_worker(const rendezvous *self)
{
    bool has_finished = self->result == ATTEMPT_FINISHED;
    socket_send_byte(self->worker_fd, has_finished ? 0 : self->exit_status);
    if (has_finished && self->round.node_count > 1)
        say(SAY_NOTICE, "this node has finished, and waits for the others for up to --exit-barrier-timeout");
    else if (!has_finished && has_restarts_left(self))
        say(SAY_NOTICE, "waiting for the other nodes, for restart %d of %d", self->failure_count,
            self->setup->place.max_restarts);
}

static void end_attempt(rendezvous *self, int wait_status)
{
    while (self->supervisor_fd >= 0)
        on_supervisor(self);
    if (WIFSIGNALED(wait_status)) {
        error_format("the supervisor (pid %d) %s, so the job's processes were killed", self->supervisor,
                     child_ending_text(wait_status).text);
        note_error(self);
    } else if (!self->is_stopped_by_torchrun || self->stop_signal != 0) {
        self->exit_status = WEXITSTATUS(wait_status);
        self->failure_count += self->result != ATTEMPT_FINISHED;
        self->declines_restart = self->result == ATTEMPT_IS_LAST && has_restarts_left(self);
    }
    self->ended_job = must_end(self);
    if (self->exit_status != NO_STATUS && !self->ended_job)
        tell_worker(self);
    self->supervisor = 0;
    self->is_worker_held = false;
    fd_close(&self->worker_fd);
}

static void on_signal(rendezvous *self)
{
    struct signalfd_siginfo info;
    if (read(self->guardian->signal_fd, &info, sizeof info) != sizeof info)
        return;
    if (sigismember(&self->guardian->stop_signals, (int)info.ssi_signo) == 1)
        relay(self, (int)info.ssi_signo);
    int wait_status;
    for (pid_t pid; (pid = waitpid(-1, &wait_status, WNOHANG | __WALL)) > 0;) {
        if (pid == self->supervisor) {
            end_attempt(self, wait_status);
        } else if (pid == self->agent.pid) {
            self->agent.pid = 0;
            self->agent.wait_status = wait_status;
            on_worker_stopped(self);
        }
    }
}

/* Returns true in the new supervisor. */
static bool begin_attempt(rendezvous *self)
{
    int ends[2];
    if (!torchrun_accept(&self->agent, &self->round, &self->worker_fd))
        return false;
    pid_t pid = socket_pair(ends) ? fork() : -1;
    if (pid < 0) {
        error_format_errno("cannot start the supervisor");
        note_error(self);
        return false;
    }
    self->supervisor_fd = ends[pid == 0];
    fd_close(&ends[pid != 0]);
    if (pid != 0)
        handover_close(&self->kept); /* the supervisor has them, and will send them back */
    self->supervisor = pid;
    self->is_stopped_by_torchrun = false;
    self->exit_status = NO_STATUS;
    self->result = ATTEMPT_IS_LAST;
    return pid == 0;
}

/* Waits for events and handles them. Returns true in a new supervisor. */
static bool handle_next_event(rendezvous *self)
{
    /* A new round waits until the last one's ranks are gone. A running supervisor enforces the timeout itself. */
    bool is_idle = self->supervisor == 0;
    struct pollfd sources[] = {{self->guardian_fd, POLLIN, 0},
                               {self->guardian->signal_fd, POLLIN, 0},
                               {self->supervisor_fd, POLLIN, 0},
                               {self->is_worker_held ? -1 : self->worker_fd, POLLIN, 0},
                               {is_idle && !self->is_suspended ? self->agent.socket_fd : -1, POLLIN, 0},
                               {is_idle ? self->guardian->endpoint.fd : -1, POLLIN, 0}};
    poll(sources, COUNT_OF(sources), is_idle ? loop_timeout_ms(self->deadline_ns) : -1);
    if (sources[0].revents)
        on_guardian(self);
    else if (sources[1].revents)
        on_signal(self);
    else if (sources[2].revents)
        on_supervisor(self);
    else if (sources[3].revents)
        on_worker_stopped(self);
    else if (sources[4].revents && !must_end(self))
        return begin_attempt(self);
    else if (sources[5].revents)
        endpoint_answer_without_ranks(&self->guardian->endpoint, "waiting for other nodes");
    return false;
}

static void send_summary(int socket_fd, job_outcome outcome)
{
    attempt_summary summary = {ATTEMPT_IS_LAST, ""};
    if (outcome == OUTCOME_SUCCEEDED)
        summary.result = ATTEMPT_FINISHED;
    if (outcome == OUTCOME_FAILED && !sink_has_lost_reader(STDOUT_FILENO) && !sink_has_lost_reader(STDERR_FILENO))
        summary.result = ATTEMPT_FAILED;
    if (say_loss_at(0))
        snprintf(summary.loss, sizeof summary.loss, "%s", say_loss_at(0));
    socket_send(socket_fd, &summary, sizeof summary, NULL, 0); /* the handover may have filled the socket */
}

/* In the forked process. */
static int supervise(rendezvous *self)
{
    static faults found;
    torchrun_close(&self->agent);
    fd_close(&self->worker_fd);
    close(self->guardian->socket_fd);
    close(self->guardian->signal_fd);
    guardian_link link = *self->guardian;
    sigset_t handled = link.stop_signals;
    sigaddset(&handled, SIGCHLD);
    /* on_worker_stopped() sends this. The guardian relays it only if it is a stop signal already. */
    sigaddset(&link.stop_signals, SIGTERM);
    link.socket_fd = self->supervisor_fd;
    link.signal_fd = signalfd(-1, &handled, SFD_CLOEXEC | SFD_NONBLOCK);
    sweep_become_subreaper(); /* where that is refused, the guardian has dealt with it */

    config *settings = &self->setup->settings;
    settings->max_restarts.value = 0;
    if (self->deadline_ns != NO_DEADLINE)
        settings->timeout.value_ms = has_timed_out(self) ? 1 : (self->deadline_ns - clock_now_ns()) / NS_PER_MS + 1;
    rankrun_status status = link.signal_fd < 0 ? error_system("cannot watch for signals")
                                               : setup_join_round(self->setup, &self->round, &found);
    if (status == RANKRUN_OK && found.count == 0) {
        say(SAY_NOTICE, "%s", cluster_text(&self->setup->place).text);
        supervisor_result result = supervisor_run(self->setup, &link, self->report, &self->kept);
        send_summary(link.socket_fd, result.outcome);
        return result.exit_status;
    }
    int exit_status = found.count > 0 ? EXIT_REFUSED : EXIT_LAUNCHER_FAILED;
    if (found.count == 0)
        faults_add(&found, NO_ORIGIN, "%s", rankrun_last_error());
    faults_say(&found);
    report_file_write_error(self->report, exit_status, found.messages[0]);
    return exit_status;
}

static sweep_verdict kill_all(pid_t pid, void *context)
{
    (void)pid;
    (void)context;
    return SWEEP_KILL;
}

/* For a job that ends while no rank runs. */
static int end_between_attempts(const rendezvous *self, job_outcome outcome, int exit_status)
{
    report_file_write(self->report,
                      &(job_ending){outcome, exit_status, .error = "", .run_id = self->setup->place.run_id});
    return exit_status;
}

/* An attempt that ended by itself has written the report. Its status stands, unless something cut short what had to
 * follow: a restart after a failure, or the wait for the other nodes after a success. */
static int conclude(rendezvous *self)
{
    bool is_cut_short = self->result == ATTEMPT_FINISHED ? self->stop_signal != 0 : has_restarts_left(self);
    if (self->exit_status != NO_STATUS && (self->ended_job || !is_cut_short))
        return self->exit_status;
    if (!*self->error.text && self->stop_signal != 0) {
        say(SAY_NOTICE, "stopped by %s while waiting for the other nodes", child_signal_name(self->stop_signal).text);
        return end_between_attempts(self, OUTCOME_STOPPED, EXIT_SIGNAL_BASE + self->stop_signal);
    }
    if (!*self->error.text && has_timed_out(self)) {
        say(SAY_ERROR, "the timeout ran out while waiting for the other nodes");
        return end_between_attempts(self, OUTCOME_TIMED_OUT, EXIT_TIMED_OUT);
    }
    if (*self->error.text)
        say(SAY_ERROR, "%s", self->error.text);
    else
        self->error = torchrun_say_failure(&self->agent);
    if (self->exit_status != NO_STATUS)
        return self->exit_status;
    report_file_write_error(self->report, EXIT_LAUNCHER_FAILED, self->error.text);
    return EXIT_LAUNCHER_FAILED;
}

static void close_kept(rendezvous *self)
{
    handover_close(&self->kept);
}

int rendezvous_run(setup *prepared, const guardian_link *guardian, report_file *report)
{
    scoped(close_kept) rendezvous self = {
        .setup = prepared,
        .guardian = guardian,
        .report = report,
        .guardian_fd = guardian->socket_fd,
        .deadline_ns = deadline_after_ms(prepared->settings.timeout.value_ms),
        .supervisor_fd = -1,
        .worker_fd = -1,
        .exit_status = NO_STATUS,
    };
    if (torchrun_start(&self.agent, &prepared->settings, &prepared->place, &guardian->caller) == RANKRUN_OK)
        say(SAY_NOTICE, "waiting for the other nodes at %s", text_quote(prepared->place.rendezvous.endpoint.text).text);
    else
        note_error(&self);

    /* torchrun may host the rendezvous, so it lives until the ranks have had their grace. */
    while (self.supervisor != 0 || (self.agent.pid != 0 && !must_end(&self))) {
        if (handle_next_event(&self))
            return supervise(&self);
    }
    while (sweep_children(kill_all, NULL) > 0)
        waitpid(-1, NULL, __WALL);
    int exit_status = conclude(&self);
    torchrun_close(&self.agent);
    return exit_status;
}
