/* The process that the user started. */
#include "supervision/guardian.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/exit.h"
#include "base/io.h"
#include "base/say.h"
#include "base/scoped.h"
#include "base/wait.h"
#include "ipc/message.h"
#include "process/child.h"
#include "process/sweep.h"

enum {
    MAX_FOREIGN_CHILDREN = 64,
    ECHO_MS = 500
};

/* A shell that executes rankrun may leave it children, as "> >(tee log)" does. They are not the job's. */
static struct {
    pid_t pids[MAX_FOREIGN_CHILDREN];
    size_t count;
} foreign;

static sweep_verdict note_foreign(pid_t pid, void *context)
{
    (void)context;
    if (foreign.count < MAX_FOREIGN_CHILDREN)
        foreign.pids[foreign.count++] = pid;
    return SWEEP_KEEP;
}

/* Nothing of the job is in the guardian's session. */
static sweep_verdict judge_orphan(pid_t pid, void *context)
{
    (void)context;
    bool is_foreign = getsid(pid) == getsid(0);
    for (size_t i = 0; i < foreign.count; i++)
        is_foreign |= pid == foreign.pids[i];
    return is_foreign ? SWEEP_KEEP : SWEEP_KILL;
}

/* A signal that was inherited as ignored is left so. */
static bool catch_signals(const config *settings, guardian *self)
{
    static const int relayed[] = {SIGUSR1, SIGUSR2, SIGWINCH};
    sigset_t handled, suspending, blocked;
    sigemptyset(&self->stop_signals);
    for (int number = 1; number < NSIG; number++) {
        if ((settings->signals_to_handle.mask & SIGNAL_BIT(number)) && !caller_ignores(number))
            sigaddset(&self->stop_signals, number);
    }
    handled = self->stop_signals;
    sigaddset(&handled, SIGCHLD);
    for (size_t i = 0; i < COUNT_OF(relayed); i++) {
        if (!caller_ignores(relayed[i]))
            sigaddset(&handled, relayed[i]);
    }
    sigemptyset(&suspending);
    if (!caller_ignores(SIGTSTP) && !sigismember(&handled, SIGTSTP))
        sigaddset(&suspending, SIGTSTP);
    sigorset(&blocked, &handled, &suspending);
    sigaddset(&blocked, SIGPIPE);
    sigaddset(&blocked, SIGXFSZ);
    caller_save(&self->caller, &blocked);
    self->signal_fd = signalfd(-1, &handled, SFD_CLOEXEC | SFD_NONBLOCK);
    self->suspend_fd = signalfd(-1, &suspending, SFD_CLOEXEC);
    return self->signal_fd >= 0 && self->suspend_fd >= 0;
}

rankrun_status guardian_fork(const config *settings, guardian *self)
{
    if (!catch_signals(settings, self))
        return error_system("cannot watch for signals");
    self->terminal = terminal_save();
    self->may_read_stdin = !terminal_is_anothers();
    sweep_children(note_foreign, NULL);

    int line[2];
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 || !message_socket_pair(line))
        return error_system("cannot set up supervision");
    self->supervisor = fork();
    bool is_supervisor = self->supervisor == 0;
    self->line_fd = fd_take(&line[is_supervisor]);
    fd_close(&line[!is_supervisor]);
    if (is_supervisor)
        fd_close(&self->suspend_fd);
    if (self->supervisor < 0 || (is_supervisor && (setsid() < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) < 0)))
        return error_system("cannot start the supervisor");
    return RANKRUN_OK;
}

static void relay(const guardian *self, int signal_number)
{
    unsigned char byte = (unsigned char)signal_number;
    message_send(self->line_fd, &byte, sizeof byte, NULL, MSG_DONTWAIT);
}

static void let_through(int signal_number)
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
static void suspend(const guardian *self)
{
    relay(self, SIGTSTP);
    terminal_state in_use = terminal_save();
    terminal_restore(&self->terminal);
    let_through(SIGTSTP);
    terminal_restore(&in_use);
    relay(self, SIGCONT);
}

/* timeout(1) sends each signal twice: to its command, and then to its own process group. */
static bool is_echo(const struct signalfd_siginfo *info, int64_t first_ns)
{
    char path[64], sender[32];
    snprintf(path, sizeof path, "/proc/%u/comm", info->ssi_pid);
    return clock_now_ns() - first_ns < ECHO_MS * NS_PER_MS && io_read_text(path, sender, sizeof sender) > 0 &&
           strcmp(sender, "timeout\n") == 0;
}

static bool reap_supervisor(const guardian *self, int *wait_status)
{
    pid_t pid;
    do
        pid = waitpid(-1, wait_status, WNOHANG | __WALL);
    while (pid > 0 && pid != self->supervisor);
    return pid > 0;
}

typedef struct {
    int signal_number; /* the first that told the job to stop, or 0 */
    int64_t received_ns;
    bool is_ctrl_c;
} stop_request;

static stop_request relay_until_end(const guardian *self, int *wait_status)
{
    stop_request stop = {0};
    for (;;) {
        struct pollfd sources[] = {{self->signal_fd, POLLIN, 0}, {self->suspend_fd, POLLIN, 0}};
        if (poll(sources, COUNT_OF(sources), -1) > 0 && sources[1].revents)
            suspend(self);
        struct signalfd_siginfo info;
        if (read(self->signal_fd, &info, sizeof info) != sizeof info)
            continue;
        int number = (int)info.ssi_signo;
        if (number == SIGCHLD) {
            if (reap_supervisor(self, wait_status))
                return stop;
        } else if (!sigismember(&self->stop_signals, number)) {
            relay(self, number);
        } else if (stop.signal_number == 0) {
            stop = (stop_request){number, clock_now_ns(), number == SIGINT && info.ssi_code == SI_KERNEL};
            relay(self, number);
        } else if (number == SIGINT && !is_echo(&info, stop.received_ns)) {
            relay(self, SIGKILL);
        }
    }
}

static bool stdout_is_pipe(void)
{
    struct stat status;
    return fstat(STDOUT_FILENO, &status) == 0 && S_ISFIFO(status.st_mode);
}

int guardian_watch(guardian *self, record *report)
{
    int wait_status = 0;
    stop_request stop = relay_until_end(self, &wait_status);
    fd_close(&self->line_fd);
    /* A supervisor that ended in good order left nothing, and any orphans here are those of foreign children. */
    bool may_have_left_some = WIFSIGNALED(wait_status) || WEXITSTATUS(wait_status) == EXIT_LAUNCHER_FAILED;
    while (may_have_left_some && sweep_children(judge_orphan, NULL) > 0) {
        waitpid(-1, NULL, __WALL);
        while (waitpid(-1, NULL, WNOHANG | __WALL) > 0)
            continue;
    }
    /* After a healthy job in a pipeline, changed modes are a pager's. */
    if (wait_status != 0 || !stdout_is_pipe())
        terminal_restore(&self->terminal);

    if (WIFSIGNALED(wait_status)) {
        error_format("the supervisor (pid %d) %s, so the job's processes were killed", self->supervisor,
                     child_ending_text(wait_status).text);
        say(SAY_ERROR, "%s", rankrun_last_error());
        record_write_error(report, EXIT_LAUNCHER_FAILED, rankrun_last_error());
        return EXIT_LAUNCHER_FAILED;
    }
    int exit_status =
        wait_status == 0 && stop.signal_number != 0 ? EXIT_SIGNAL_BASE + stop.signal_number : WEXITSTATUS(wait_status);
    /* A shell leaves its loop or script after Ctrl-C only if the command died of it. It reports the same status. */
    if (stop.is_ctrl_c && exit_status == EXIT_SIGNAL_BASE + SIGINT && raise(SIGINT) == 0)
        let_through(SIGINT);
    return exit_status;
}
