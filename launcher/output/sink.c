/* Writes to the launcher's stdout or stderr without ever waiting for the reader. */
#include "output/sink.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "io/files.h"
#include "io/say.h"
#include "launcher_api/base.h"

enum {
    FULL_BYTES = 128 << 10,
    KEPT_CAPACITY_BYTES = 512 << 10,
    SEND_BYTES = 64 << 10,    /* a socket that keeps messages apart refuses a large one */
    TERMINAL_ROOM_BYTES = 128 /* what a terminal that polls as writable can be expected to take */
};

static bool is_writable(int fd)
{
    return (fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY;
}

bool sink_same_place(int fd, int other_fd)
{
    struct stat one, other;
    return fstat(fd, &one) == 0 && fstat(other_fd, &other) == 0 && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino && is_writable(fd) && is_writable(other_fd);
}

bool sink_has_lost_reader(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode)) && is_writable(fd) &&
           poll(&(struct pollfd){.fd = fd}, 1, 0) > 0;
}

/* The same pipe or terminal with flags of our own. It fails without /proc, and on what another user made. */
static int reopen_nonblocking(int fd, bool terminal)
{
    unsigned pty_number;
    if (terminal && ioctl(fd, TIOCGPTN, &pty_number) == 0)
        return -1; /* opening the master side again would make a new terminal */
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return open(path, O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
}

static ssize_t write_some(const sink *self)
{
    const buffer *queue = &self->queue;
    int fd = self->target.fd;
    if (self->method == SINK_WRITE)
        return write(fd, queue->data, queue->size_bytes);
    if (self->method == SINK_SEND)
        return send(fd, queue->data, size_min(queue->size_bytes, SEND_BYTES), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, 0) <= 0) {
        errno = EAGAIN;
        return -1;
    }
    return write(fd, queue->data, size_min(queue->size_bytes, self->terminal ? TERMINAL_ROOM_BYTES : PIPE_BUF));
}

static void notify_owner(sink *self)
{
    loop_arm(self->events, &self->notification, 0);
}

static void drop_queue(sink *self, int error)
{
    buffer_free(&self->queue);
    if (error == EPIPE || error == ECONNRESET) {
        self->closed = true;
        notify_owner(self);
    } else {
        self->error = error;
        self->torn = self->mid_line;
    }
}

static void write_queue(sink *self)
{
    while (self->queue.size_bytes > 0) {
        ssize_t written = write_some(self);
        if (written > 0) {
            self->mid_line = self->queue.data[written - 1] != '\n';
            buffer_consume(&self->queue, (size_t)written);
        } else if (written < 0 && errno == EAGAIN) {
            return;
        } else if (written == 0 || errno != EINTR) {
            drop_queue(self, written < 0 ? errno : ENOSPC);
        }
    }
    if (self->queue.capacity_bytes > KEPT_CAPACITY_BYTES)
        buffer_free(&self->queue);
}

/* An idle pipe is watched too, so that a rank's very next write finds that the reader has gone. */
static void update_watch(sink *self)
{
    uint32_t idle = self->has_reader && !self->closed ? EPOLLERR : 0;
    bool waiting = self->queue.size_bytes > 0;
    if (!loop_watch(self->events, &self->target, waiting ? EPOLLOUT : idle) && waiting)
        drop_queue(self, errno);
}

void sink_flush(sink *self)
{
    bool was_full = sink_is_full(self);
    write_queue(self);
    update_watch(self);
    if (was_full && !sink_is_full(self))
        notify_owner(self);
    if (self->error != 0 && !self->lost) {
        self->lost = true;
        say_loss("cannot write to %s: %s; the job runs on, but some of its output is lost", self->name,
                 strerror(self->error));
    }
}

void sink_confirm(sink *self)
{
    if (self->lost || file_confirm_writes(self->target.fd))
        return;
    self->lost = true;
    say_loss("cannot write to %s: %s; some of the job's output is lost", self->name, strerror(errno));
}

static void target_ready(void *context, uint32_t events)
{
    sink *self = context;
    if (self->has_reader && (events & (EPOLLERR | EPOLLHUP)))
        drop_queue(self, EPIPE);
    sink_flush(self);
}

void sink_put(sink *self, const char *data, size_t size_bytes)
{
    if (self->closed)
        return;
    if (self->torn)
        self->torn = !buffer_append(&self->queue, "\n", 1);
    if (!buffer_append(&self->queue, data, size_bytes))
        self->error = ENOMEM;
}

bool sink_is_full(const sink *self)
{
    return self->queue.size_bytes >= FULL_BYTES;
}

int sink_columns(const sink *self)
{
    struct winsize size;
    return ioctl(self->target.fd, TIOCGWINSZ, &size) == 0 ? size.ws_col : 0;
}

rankrun_status sink_open(sink *self, loop *events, int fd, const char *name, void (*changed)(void *context),
                         void *context)
{
    *self = (sink){.events = events,
                   .name = name,
                   .target = {.fd = -1, .ready = target_ready, .context = self},
                   .notification = {.expired = changed, .context = context}};
    struct stat status;
    if (fstat(fd, &status) < 0)
        return error_system("cannot use %s", name);
    if (is_writable(fd)) {
        self->terminal = S_ISCHR(status.st_mode) && isatty(fd);
        self->has_reader = S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode);
    }
    if (S_ISSOCK(status.st_mode)) {
        self->method = SINK_SEND;
    } else if (self->terminal || self->has_reader) {
        self->target.fd = reopen_nonblocking(fd, self->terminal);
        self->method = self->target.fd >= 0 ? SINK_WRITE : SINK_POLL_FIRST;
    }
    if (self->target.fd < 0)
        self->target.fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (self->target.fd < 0)
        return error_system("cannot use %s", name);
    update_watch(self);
    return RANKRUN_OK;
}

void sink_close(sink *self)
{
    loop_arm(self->events, &self->notification, NO_DEADLINE);
    loop_drop(self->events, &self->target);
    buffer_free(&self->queue);
}
