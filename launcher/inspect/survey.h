/* Finds out where a job's processes are, from the event loop: it asks each Python for its stack, and the kernel about
 * the others. One that does not answer delays the result by a moment, and costs no other's stack. */
#pragma once

#include "inspect/stacks.h"
#include "io/loop.h"

/* A rank, or the template. */
typedef struct {
    int rank; /* -1 for the template */
    pid_t pid;
    bool has_ended;
    phrase remark; /* a line to go below its stack, or "" */
} survey_target;

typedef struct {
    json_t *stacks;    /* borrowed; NULL if memory ran out */
    bool has_debugger; /* a process waits at a debugger's prompt */
} survey_result;

typedef struct {
    /* Set these. */
    loop *loop;
    void (*on_done)(void *context, survey_result result);
    void *context;

    array subjects;
    rankrun_status status;
    int64_t started_ns;
    timer tick;
} survey;

static inline bool survey_is_running(const survey *self)
{
    return self->tick.is_armed;
}

/* None may be running. `on_done` follows in every case, from the loop. NULL for `targets` means that memory ran out. */
void survey_start(survey *self, const survey_target *targets, size_t count);
void survey_close(survey *self);
