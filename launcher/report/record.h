/* --report: the job's outcome as JSON. docs/failures.md describes the format. */
#pragma once

#include "report/outcome.h"

enum {
    RECORD_VERSION = 1
};

typedef struct {
    const char *path; /* NULL: no report was asked for, and nothing is written */
    int fd;
    bool is_file; /* as opposed to a stream, a pipe or a device */
    int64_t started_ns;
    struct json_t *attempts;
    bool is_incomplete; /* memory ran out */

    /* Of the last ending that it was given, with or without a path. */
    const char *outcome;
    bool has_error;
} record;

typedef struct {
    const char *outcome; /* "succeeded", "failed", "stopped", "timed_out" or "error" */
    int exit_status;
    const char *error; /* why the launcher could not go on, or "" */
    const char *run_id;
    int world_size;
    int node_rank;
} job_ending;

/* Empties the file at once, so that a bad path is known early and no older report passes for this job's. A file
 * that holds something other than JSON is refused: it is most likely the program, after a forgotten argument. */
rankrun_status record_open(record *self, const char *path);
void record_add_attempt(record *self, const attempt_outcome *outcome);
/* If the job has removed the file, or its folder, they are created again. */
rankrun_status record_write(record *self, const job_ending *ending);
/* For a job that was refused, or whose supervisor could not tell. It says so if it cannot write. */
void record_write_error(record *self, int exit_status, const char *error);

void record_close(record *self);

/* Fails as record_open() would, and changes nothing. */
rankrun_status record_check(const char *path);
