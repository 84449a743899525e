/* Reads one child's stdout or stderr, and passes it to a console, a log file and a tail. */
#pragma once

#include <sys/queue.h>

#include "output/lines.h"
#include "output/logs.h"
#include "output/tail.h"
#include "output/tracebacks.h"

/* A console, and the streams that are not read until it has room. Their children block, as on any full pipe. */
typedef struct {
    console console;
    TAILQ_HEAD(, stream) waiting;
} outlet;

/* Where a stream goes. */
typedef struct {
    outlet *outlet; /* NULL if it is not shown */
    writer_pace pace;
    const char *tag; /* borrowed */
    log_file log;
    bool is_stderr;
} route;

/* {0} is a closed one. Its owner keeps it at a fixed address. */
typedef struct stream {
    bool open;
    bool terminal;
    bool waiting;
    bool is_stderr;
    loop *events;
    outlet *outlet;
    watch source;
    writer writer;
    TAILQ_ENTRY(stream) in_waiting;

    /* These outlive stream_close(); the owner releases them. */
    log_file log;
    tail tail;
    int64_t read_ns; /* when it last had something, or 0 */
    tracebacks tracebacks;
} stream;

/* Takes ownership of the route's log, even if it fails. The caller closes *child_fd. */
rankrun_status stream_open(stream *self, loop *events, const route *way, int *child_fd);

/* Reads and passes on what has been written so far, even if the console is full. */
void stream_drain(stream *self);

/* Drains the stream, and writes its unfinished line. */
void stream_settle(stream *self);

/* The child's next write fails. What it wrote and was not yet read is dropped. */
void stream_close(stream *self);

/* Frees what was kept for the failure report. */
void stream_forget(stream *self);

void stream_resize(stream *self);

/* Reads waiting streams, in turn, while the console has room. */
void outlet_resume(outlet *self);
