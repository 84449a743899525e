/* Reads the exceptions that Python ranks record: in torch's error file, and in the job's exception log. */
#pragma once

#include <sys/types.h>

#include "launcher_api/base.h"

/* lib/python/_rankrun_startup/exceptions.py writes to the log. */
#define EXCEPTION_LOG_VARIABLE "RANKRUN_EXCEPTION_LOG"
#define EXCEPTION_LOG_NAME "rankrun-exceptions"

/* An exception that ended a Python program. */
typedef struct {
    pid_t pid; /* 0 if there is none. Under a wrapper script, it is not the rank's own */
    bool lost_peer;
    bool has_timed_out;
    int64_t raised_ns;
    phrase line; /* the first of its text, quoted */
} uncaught_exception;

/* The first line of an error file's exception, quoted; or "" if the descriptor is -1 or the file has none. */
phrase exception_read(int error_file_fd);

/* The last one that a process of that session recorded. Each rank leads a session. */
uncaught_exception exception_log_find(int log_fd, pid_t session);
