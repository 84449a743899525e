/* Forks the supervisor, and relays signals to it until it ends. */
#include "supervision/guardian.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "io/loop.h"
#include "io/say.h"
#include "launcher_api/ipc.h"
#include "process/child.h"
#include "process/sweep.h"
#include "supervision/takeover.h"
#include "supervision/watchdog.h"

enum {
    REPEAT_MS = 500 /* within which a signal may be a repeat of the first */
};

/* A signal that was inherited as ignored is left so. */
static void block_signals(const config *settings, guardian_process *self, sigset_t *handled, sigset_t *suspending)
{
    static const int relayed[] = {SIGUSR1, SIGUSR2, SIGWINCH};
    sigemptyset(&self->link.stop_signals);
    for (int number = 1; number < NSIG; number++) {
        if ((settings->signals_to_handle.mask & SIGNAL_BIT(number)) && !caller_ignores(number))
            sigaddset(&self->link.stop_signals, number);
    }
    *handled = self->link.stop_signals;
    sigaddset(handled, SIGCHLD);
    for (size_t i = 0; i < COUNT_OF(relayed); i++) {
        if (!caller_ignores(relayed[i]))
            sigaddset(handled, relayed[i]);
    }
    sigemptyset(suspending);
    if (!caller_ignores(SIGTSTP) && !sigismember(handled, SIGTSTP))
        sigaddset(suspending, SIGTSTP);
    sigset_t blocked;
    sigorset(&blocked, handled, suspending);
    sigaddset(&blocked, SIGPIPE);
    sigaddset(&blocked, SIGXFSZ);
    caller_save(&self->link.caller, &blocked);
}

/* After Ctrl-Z only SIGCONT can wake the guardian. The kernel sends it that when this pipe's other end closes. */
static bool open_wake_pipe(int ends[2])
{
    if (pipe2(ends, O_CLOEXEC) < 0)
        return false;
    if (fcntl(ends[0], F_SETSIG, SIGCONT) == 0 && fcntl(ends[0], F_SETOWN, getpid()) == 0)
        fcntl(ends[0], F_SETFL, O_ASYNC);
    return true;
}

static int keep_end(int ends[2], bool is_supervisor)
{
    fd_close(&ends[!is_supervisor]);
    return ends[is_supervisor];
}

/* Under gVisor a signalfd reports only the signals of the process that made it, so each process makes its own. */
static bool watch_signals(guardian_process *self, const sigset_t *handled)
{
    self->link.signal_fd = signalfd(-1, handled, SFD_CLOEXEC | SFD_NONBLOCK);
    return self->link.signal_fd >= 0;
}

rankrun_status guardian_fork(const config *settings, guardian_process *self)
{
    *self = (guardian_process){.grace_ms = settings->grace.value_ms, .timeout_ms = settings->timeout.value_ms};
    sigset_t handled, suspending;
    block_signals(settings, self, &handled, &suspending);
    self->suspend_fd = signalfd(-1, &suspending, SFD_CLOEXEC);
    if (self->suspend_fd < 0 || !watch_signals(self, &handled))
        return error_system("cannot watch for signals");
    self->terminal = terminal_save();
    self->link.may_read_stdin = !terminal_is_in_background();
    takeover_prepare();
    if (endpoint_open(&self->link.endpoint, &settings->command) != RANKRUN_OK)
        say(SAY_NOTICE, "%s; the job runs without it", rankrun_last_error());

    int ends[2], wake[2];
    int refusal = sweep_become_subreaper();
    if (!socket_pair(ends) || !open_wake_pipe(wake))
        return error_system("cannot set up supervision");
    self->supervisor = fork();
    if (self->supervisor < 0)
        return error_system("cannot start the supervisor");
    bool is_supervisor = self->supervisor == 0;
    self->link.socket_fd = keep_end(ends, is_supervisor);
    self->wake_fd = keep_end(wake, is_supervisor);
    if (!is_supervisor) {
        fd_close(&self->link.endpoint.fd);
        return RANKRUN_OK;
    }

    fd_close(&self->suspend_fd);
    fd_close(&self->link.signal_fd);
    if (setsid() < 0 || !watch_signals(self, &handled))
        return error_system("cannot start the supervisor");
    prctl(PR_SET_PDEATHSIG, SIGCONT); /* a stopped supervisor must still end the job when the guardian is killed */
    refusal = refusal ? refusal : sweep_become_subreaper();
    self->link.is_subreaper = refusal == 0;
    if (!self->link.is_subreaper)
        say(SAY_NOTICE, "this system refuses a subreaper (%s), so " SWEEP_WITHOUT_SUBREAPER, strerror(refusal));
    return RANKRUN_OK;
}

static void relay(const guardian_process *self, int signal_number)
{
    socket_send_byte(self->link.socket_fd, signal_number);
}

static void deliver_pending(int signal_number)
{
    sigset_t pending;
    sigemptyset(&pending);
    sigaddset(&pending, signal_number);
    sigprocmask(SIG_UNBLOCK, &pending, NULL);
    sigprocmask(SIG_BLOCK, &pending, NULL);
}

/* Ctrl-Z. The shell gets the terminal as it left it, and after "fg" the ranks get it back as they had it.
 * SIGTSTP is still pending, and takes effect when it is unblocked. Had it been read and raised again, a SIGCONT in
 * between would be lost. */
static void suspend(const guardian_process *self)
{
    relay(self, SIGTSTP);
    terminal_state in_use = terminal_save();
    terminal_restore(&self->terminal);
    deliver_pending(SIGTSTP);
    terminal_restore(&in_use);
    relay(self, SIGCONT);
}

static bool is_repeat(const struct signalfd_siginfo *info, int64_t first_ns)
{
    return clock_now_ns() - first_ns < REPEAT_MS * NS_PER_MS && sender_signals_twice((pid_t)info->ssi_pid);
}

/* How the job ended, as far as the guardian knows. */
typedef struct {
    int stop_signal; /* the first that told the job to stop, or 0 */
    int64_t stopped_ns;
    bool is_ctrl_c;
    bool is_stuck; /* the supervisor is, and so has no wait status */
    int wait_status;
} job_end;

static bool reap_supervisor(const guardian_process *self, int *wait_status)
{
    pid_t pid;
    do
        pid = waitpid(-1, wait_status, WNOHANG | __WALL);
    while (pid > 0 && pid != self->supervisor);
    return pid > 0;
}

static void relay_stop(const guardian_process *self, const struct signalfd_siginfo *info, job_end *end, watchdog *dog)
{
    int number = (int)info->ssi_signo;
    if (end->stop_signal == 0) {
        *end = (job_end){number, clock_now_ns(), .is_ctrl_c = number == SIGINT && info->ssi_code == SI_KERNEL};
        relay(self, number);
        watchdog_arm(dog, self->grace_ms);
    } else if (number == SIGINT && !is_repeat(info, end->stopped_ns)) {
        relay(self, SIGKILL);
        watchdog_arm(dog, 0);
    }
}

static job_end relay_until_end(const guardian_process *self)
{
    job_end end = {0};
    watchdog dog = {.socket_fd = self->link.socket_fd, .deadline_ns = NO_DEADLINE};
    watchdog_arm(&dog, self->timeout_ms < 0 ? -1 : self->timeout_ms + self->grace_ms);
    while (!end.is_stuck) {
        if (end.stop_signal != 0 || dog.has_asked) /* somebody may have stopped it */
            kill(self->supervisor, SIGCONT);
        struct pollfd sources[] = {{self->link.signal_fd, POLLIN, 0}, {self->suspend_fd, POLLIN, 0}};
        poll(sources, COUNT_OF(sources), loop_timeout_ms(dog.deadline_ns));
        struct signalfd_siginfo info;
        int number = read(self->link.signal_fd, &info, sizeof info) == sizeof info ? (int)info.ssi_signo : 0;
        if (number == SIGCHLD) {
            if (reap_supervisor(self, &end.wait_status))
                break;
        } else if (number != 0 && sigismember(&self->link.stop_signals, number)) {
            relay_stop(self, &info, &end, &dog);
        } else if (number != 0) {
            relay(self, number);
        } else if (sources[1].revents) {
            suspend(self);
        } else {
            end.is_stuck = watchdog_has_expired(&dog);
        }
    }
    return end;
}

static bool stdout_is_pipe(void)
{
    struct stat status;
    return fstat(STDOUT_FILENO, &status) == 0 && S_ISFIFO(status.st_mode);
}

static int end_stuck_job(guardian_process *self, const job_end *end, report_file *report)
{
    takeover_kill_supervisor(self->link.signal_fd, self->supervisor);
    terminal_restore(&self->terminal);
    int exit_status = end->stop_signal != 0 ? EXIT_SIGNAL_BASE + end->stop_signal : EXIT_TIMED_OUT;
    error_format("the supervisor (pid %d) did not answer when the job had to end, so the job's processes were killed; "
                 "a file system or device that it writes to may hang",
                 self->supervisor);
    takeover_report(self->link.signal_fd, report, exit_status);
    return exit_status;
}

static int end_job(guardian_process *self, const job_end *end, report_file *report)
{
    int wait_status = end->wait_status;
    /* A supervisor that ended in good order left nothing, and any orphans here are those of children from before the
     * job. */
    if (WIFSIGNALED(wait_status) || WEXITSTATUS(wait_status) == EXIT_LAUNCHER_FAILED)
        takeover_kill_orphans(self->link.signal_fd, NO_DEADLINE);
    /* If a job in a pipeline succeeded, it is most likely a pager that has changed the terminal's modes. */
    if (wait_status != 0 || !stdout_is_pipe())
        terminal_restore(&self->terminal);

    if (WIFSIGNALED(wait_status)) {
        error_format("the supervisor (pid %d) %s, so the job's processes were killed", self->supervisor,
                     child_ending_text(wait_status).text);
        takeover_report(self->link.signal_fd, report, EXIT_LAUNCHER_FAILED);
        return EXIT_LAUNCHER_FAILED;
    }
    return wait_status == 0 && end->stop_signal != 0 ? EXIT_SIGNAL_BASE + end->stop_signal : WEXITSTATUS(wait_status);
}

int guardian_watch(guardian_process *self, report_file *report)
{
    job_end end = relay_until_end(self);
    int exit_status = end.is_stuck ? end_stuck_job(self, &end, report) : end_job(self, &end, report);
    /* A shell leaves its loop or script after Ctrl-C only if the command died of it. It reports the same status. */
    if (end.is_ctrl_c && exit_status == EXIT_SIGNAL_BASE + SIGINT && raise(SIGINT) == 0)
        deliver_pending(SIGINT);
    return exit_status;
}
