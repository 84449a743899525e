/* Writes to the launcher's stdout or stderr without ever waiting for the reader. */
#pragma once

#include "io/loop.h"
#include "output/buffer.h"

/* How to write without blocking. O_NONBLOCK cannot be set on the descriptor, since other processes share its flags. */
typedef enum {
    SINK_WRITE,     /* a file, which has no reader to wait for, or a pipe or terminal that was opened anew */
    SINK_SEND,      /* a socket, with MSG_DONTWAIT */
    SINK_POLL_FIRST /* what could not be opened anew: small writes, each after poll() has found room */
} sink_method;

typedef struct {
    loop *events;
    const char *name;
    watch target;
    sink_method method;
    bool terminal;
    bool has_reader; /* a pipe or socket */
    bool closed;     /* its reader has gone, so all is dropped */
    bool lost;       /* a write failed, and that was reported */
    int error;       /* an errno that waits to be reported */
    bool mid_line;   /* the last byte written was no newline */
    bool torn;       /* the rest of that line was lost */
    buffer queue;
    timer notification;
} sink;

/* The loop calls `changed` once a full sink has room, and when the reader has gone. Close it after a failure too. */
rankrun_status sink_open(sink *self, loop *events, int fd, const char *name, void (*changed)(void *context),
                         void *context);
void sink_close(sink *self);

/* Queues the bytes, even if the sink is full. */
void sink_put(sink *self, const char *data, size_t size_bytes);

/* Writes what can be written now, and leaves the rest to the loop. It may call say(). */
void sink_flush(sink *self);

/* Reports a write error that the file system defers until close(), as NFS does. */
void sink_confirm(sink *self);

/* Whether the queue is long enough that streams should no longer be read. */
bool sink_is_full(const sink *self);

/* The terminal's width, or 0 if it has none. */
int sink_columns(const sink *self);

/* Whether it is a pipe or socket that nobody reads any more. */
bool sink_has_lost_reader(int fd);

/* Whether what is written to either descriptor lands in the same place. */
bool sink_same_place(int fd, int other_fd);
