/* The log files: ROOT/RUN/attempt_N/LOCAL_RANK/{stdout,stderr}.log, and the template's in ROOT/RUN/template. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "rankrun.h"

/* The logs of one run. {0} is a run that keeps none. */
typedef struct {
    char *folder; /* ROOT/RUN */
    int attempt;
    bool lost; /* a write failed, and that was reported */
} logs;

/* One open log. {0} is none, for which each call does nothing. */
typedef struct {
    logs *run;
    char *path;
    int fd;
} log_file;

/* Creates a folder that no other run has, named for the run's id. With no `root`, it is in the temporary folder. */
rankrun_status logs_open(logs *self, const char *root, const char *run_id);
void logs_close(logs *self);

/* Fails as logs_open() would, and creates nothing. */
rankrun_status logs_check(const char *root);

/* Opens a file of this attempt, or the template's for a negative rank. Out of space, it reports that and gives none. */
rankrun_status log_open(logs *run, int local_rank, const char *stream_name, log_file *opened);

/* Reports the run's first failure. Later writes are still tried, since a full disk may get room again. */
void log_write(const log_file *self, const char *data, size_t size_bytes);

/* A file that has been removed meanwhile, as by a program that clears its output folder, is first put back. */
void log_close(log_file *self);
