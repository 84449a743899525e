/* The guardian: the process that the user started. It forks the supervisor, relays signals to it, and looks after the
 * terminal. The two are subreapers in different sessions, and each ends the job's processes if the other is killed. */
#pragma once

#include <sys/types.h>

#include "config/config.h"
#include "inspect/endpoint.h"
#include "process/caller.h"
#include "report/report_file.h"
#include "supervision/terminal.h"

/* What the guardian hands to the supervisor. */
typedef struct {
    /* The guardian sends one byte for each signal, with SIGKILL for "stop at once". Its end closes when it dies. The
     * watchdog uses the socket too. */
    int socket_fd;
    int signal_fd; /* a signalfd; each of the two processes has its own */
    sigset_t stop_signals;
    caller_state caller;
    endpoint endpoint;   /* opened by the guardian, whose pid names it */
    bool is_subreaper;   /* false where the system refuses that: orphans then go to init, out of the launcher's sight */
    bool may_read_stdin; /* not a terminal that the job is in the background of: a rank would take the shell's input */
} guardian_link;

typedef struct {
    pid_t supervisor; /* 0 in the supervisor itself */
    guardian_link link;
    terminal_state terminal; /* as it was found */
    int suspend_fd;          /* readable while SIGTSTP is pending */
    int wake_fd; /* this process's end of a pipe that continues a suspended guardian when the supervisor ends */
    int64_t grace_ms;
    int64_t timeout_ms; /* negative for none */
} guardian_process;

/* Returns in both processes. */
rankrun_status guardian_fork(const config *settings, guardian_process *self);

/* In the guardian: waits for the end of the job, and returns the exit status. After Ctrl-C it dies of SIGINT. */
int guardian_watch(guardian_process *self, report_file *report);
