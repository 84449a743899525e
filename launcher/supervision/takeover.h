/* What the guardian does in place of a supervisor that was killed or is stuck. `signal_fd` is the guardian's signalfd,
 * which tells it of SIGCHLD. */
#pragma once

#include "report/report_file.h"

/* Notes the children that this process has before the job starts, which are never killed. */
void takeover_prepare(void);

/* Kills the job's processes that have become the guardian's children, until none is left or the deadline passes. */
void takeover_kill_orphans(int signal_fd, int64_t deadline_ns);

/* Kills a supervisor that is stuck, with all that it started. */
void takeover_kill_supervisor(int signal_fd, pid_t supervisor);

/* Says this thread's last error and writes it to the report, in a bounded time. */
void takeover_report(int signal_fd, report_file *report, int exit_status);
