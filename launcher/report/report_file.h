/* --report: the job's outcome as JSON. docs/running.md describes the format. */
#pragma once

#include "report/outcome.h"

enum {
    REPORT_VERSION = 1
};

typedef struct {
    const char *path; /* NULL: no report was asked for, and nothing is written */
    int fd;
    bool is_file; /* as opposed to a stream, a pipe or a device */
    int64_t started_ns;
    struct json_t *attempts;
    bool is_incomplete; /* memory ran out */
} report_file;

typedef enum {
    OUTCOME_ERROR, /* the launcher refused the job, or could not carry it on */
    OUTCOME_SUCCEEDED,
    OUTCOME_FAILED,
    OUTCOME_STOPPED,
    OUTCOME_TIMED_OUT
} job_outcome;

typedef struct {
    job_outcome outcome;
    int exit_status;
    const char *error; /* why the launcher could not go on, or "" */
    const char *run_id;
    int world_size;
    int node_rank;
    struct json_t *kept; /* the newest steps, or NULL */
} job_ending;

/* Empties the file at once, so that a bad path is known early and no older report passes for this job's. A file
 * that holds something other than JSON is refused: it is most likely the program, after a forgotten argument. */
rankrun_status report_file_open(report_file *self, const char *path);
void report_file_add_attempt(report_file *self, const attempt_outcome *outcome);
/* If the job has removed the file, or its folder, they are created again. If it cannot write, it says
 * why and returns false. */
bool report_file_write(report_file *self, const job_ending *ending);
/* For a job that was refused, or whose supervisor could not tell. */
void report_file_write_error(report_file *self, int exit_status, const char *error);

void report_file_close(report_file *self);

/* Fails as report_file_open() would, and changes nothing. */
rankrun_status report_file_check(const char *path);
