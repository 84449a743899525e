/* Reads the exceptions that Python ranks record: in torch's error file, and in the job's exception log. */
#pragma once

#include <sys/types.h>

#include "launcher_api/base.h"

#define EXCEPTION_LOG_VARIABLE "RANKRUN_EXCEPTION_LOG"

/* An exception that ended a Python program. */
typedef struct {
    pid_t pid; /* 0 if there is none. Under a wrapper script, it is not the rank's own */
    bool lost_peer;
    int64_t raised_ns;
    phrase line; /* the first of its text, quoted */
} uncaught_exception;

/* The first line of an error file's exception, quoted; or "" if the descriptor is -1 or the file has none. */
phrase exception_read(int error_file_fd);

/* Creates the log, which lib/python/_rankrun_excepthook.py writes to, and gives its path. Returns -1 with errno set. */
int exception_log_create(phrase *path);

/* The last one that a process of that session recorded. Each rank leads a session. */
uncaught_exception exception_log_find(int log_fd, pid_t session);
