/* Reads one child's stdout or stderr, and passes it on. */
#include "output/stream.h"

#include <fcntl.h>
#include <string.h>

#include "io/say.h"
#include "launcher_api/base.h"
#include "output/channel.h"

enum {
    READ_BYTES = 64 << 10,
    TERMINAL_CAPACITY_BYTES = 128 << 10 /* more than the kernel buffers for a pseudo-terminal */
};

static void stop_waiting(stream *self)
{
    if (self->waiting)
        TAILQ_REMOVE(&self->outlet->waiting, self, in_waiting);
    self->waiting = false;
}

void stream_close(stream *self)
{
    if (!self->open)
        return;
    self->open = false;
    stop_waiting(self);
    loop_drop(self->events, &self->source);
    if (self->outlet)
        writer_finish(&self->writer);
}

static void close_after_error(stream *self)
{
    int errno_value = errno;
    stream_close(self);
    say_loss("cannot go on reading a rank's output: %s", strerror(errno_value));
}

/* Returns how many bytes there were, and closes the stream at its end. */
static size_t read_once(stream *self)
{
    static char block[READ_BYTES];
    ssize_t got = read(self->source.fd, block, sizeof block);
    if (got <= 0) {
        if (got == 0 || (self->terminal && errno == EIO)) /* which is how a pseudo-terminal ends */
            stream_close(self);
        else if (errno != EAGAIN && errno != EINTR)
            close_after_error(self);
        return 0;
    }
    size_t size_bytes = (size_t)got;
    self->read_ns = clock_now_ns();
    tail_add(&self->tail, block, size_bytes);
    if (self->is_stderr)
        tracebacks_add(&self->tracebacks, block, size_bytes);
    log_write(&self->log, block, size_bytes);
    if (self->outlet)
        writer_write(&self->writer, block, size_bytes);
    return size_bytes;
}

static void source_ready(void *context, uint32_t events)
{
    (void)events;
    stream *self = context;
    outlet *to = self->outlet;
    if (!to || (!sink_is_full(&to->console.sink) && TAILQ_EMPTY(&to->waiting))) {
        read_once(self);
        return;
    }
    loop_watch(self->events, &self->source, 0);
    writer_postpone(&self->writer);
    TAILQ_INSERT_TAIL(&to->waiting, self, in_waiting);
    self->waiting = true;
}

void outlet_resume(outlet *self)
{
    while (!TAILQ_EMPTY(&self->waiting) && !sink_is_full(&self->console.sink)) {
        stream *next = TAILQ_FIRST(&self->waiting);
        stop_waiting(next);
        read_once(next);
        if (next->open && !loop_watch(next->events, &next->source, EPOLLIN))
            close_after_error(next);
    }
}

void stream_drain(stream *self)
{
    size_t taken_bytes = self->open ? read_once(self) : 0;
    if (taken_bytes == 0)
        return;
    /* Someone may still be writing, so stop after as much as could have been there at the start. */
    int capacity_bytes = self->terminal ? TERMINAL_CAPACITY_BYTES : fcntl(self->source.fd, F_GETPIPE_SZ);
    for (size_t got = 1; got > 0 && (ssize_t)taken_bytes <= capacity_bytes; taken_bytes += got)
        got = read_once(self);
}

void stream_settle(stream *self)
{
    stream_drain(self);
    if (self->open && self->outlet)
        writer_finish(&self->writer);
}

void stream_forget(stream *self)
{
    self->read_ns = 0;
    tail_free(&self->tail);
    tracebacks_free(&self->tracebacks);
}

void stream_resize(stream *self)
{
    if (self->open && self->terminal)
        channel_copy_size(self->source.fd, self->outlet->console.sink.target.fd, (int)strlen(self->writer.tag));
}

rankrun_status stream_open(stream *self, loop *events, const route *way, int *child_fd)
{
    *self = (stream){.open = true,
                     .is_stderr = way->is_stderr,
                     .log = way->log,
                     .events = events,
                     .outlet = way->outlet,
                     .source = {.fd = -1, .ready = source_ready, .context = self}};
    const sink *target = way->outlet ? &way->outlet->console.sink : NULL;
    if (target)
        writer_start(&self->writer, &way->outlet->console, way->pace, way->tag);

    /* A machine has only so many pseudo-terminals. A pipe loses colours, but no output. */
    scoped_fd theirs = -1;
    self->terminal = target && target->terminal && channel_open_terminal(&self->source.fd, &theirs);
    if ((!self->terminal && !channel_open_pipe(&self->source.fd, &theirs)) ||
        !loop_watch(events, &self->source, EPOLLIN)) {
        rankrun_status status = error_system("cannot create a pipe");
        stream_close(self);
        return status;
    }
    stream_resize(self);
    if (target && target->closed)
        stream_close(self);
    *child_fd = fd_take(&theirs);
    return RANKRUN_OK;
}
