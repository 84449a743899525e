/* Runs the launcher's output side inside a test. */
#include "support/output_rig.h"

#include <fcntl.h>
#include <pty.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>

#include "base/scoped.h"
#include "base/size.h"

enum {
    WRITE_BYTES = 1024 /* fits any empty pipe or terminal */
};

static void open_ends(rig_kind kind, int stream, int ends[2])
{
    if (kind == RIG_PIPE) {
        ck_assert_int_eq(pipe(ends), 0);
    } else if (kind == RIG_SOCKET) {
        ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    } else if (kind == RIG_TERMINAL) {
        struct winsize size = {.ws_row = RIG_ROWS, .ws_col = RIG_COLUMNS};
        if (openpty(&ends[0], &ends[1], NULL, NULL, &size) < 0)
            test_skip("this machine has no pseudo-terminals");
    } else {
        ends[1] = creat(test_format("console.%d", stream), 0666);
        ends[0] = open(test_format("console.%d", stream), O_RDONLY);
    }
    ck_assert_int_eq(fcntl(ends[0], F_SETFL, O_NONBLOCK), 0);
}

void rig_redirect(rig *self)
{
    int ends[2][2] = {{-1, -1}, {-1, -1}};
    for (int stream = 0; stream < (self->merged ? 1 : 2); stream++)
        open_ends(self->kind, stream, ends[stream]);
    for (int stream = 0; stream < 2; stream++) {
        self->readers[stream] = ends[stream][0];
        self->seen[stream] = calloc(1, 1);
        self->saved_fds[stream] = dup(STDOUT_FILENO + stream);
        dup2(ends[self->merged ? RIG_OUT : stream][1], STDOUT_FILENO + stream);
    }
    fd_close(&ends[RIG_OUT][1]);
    fd_close(&ends[RIG_ERR][1]);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

static void connect_ranks(rig *self, int attempt)
{
    output_begin_attempt(self->output, attempt);
    for (int rank = 0; rank < self->rank_count; rank++)
        assert_ok(output_connect(self->output, rank, self->ranks[rank]));
}

static void close_ranks(rig *self)
{
    for (int rank = 0; rank < self->rank_count; rank++) {
        fd_close(&self->ranks[rank][RIG_OUT]);
        fd_close(&self->ranks[rank][RIG_ERR]);
    }
}

void rig_start(rig *self)
{
    self->settings.verbosity = SAY_NOTICE;
    self->ranks = calloc((size_t)self->rank_count, sizeof *self->ranks);
    assert_ok(loop_open(&self->events));
    assert_ok(output_open(&self->events, &self->settings, "job", self->rank_count, RIG_FIRST_RANK, &self->output));
    connect_ranks(self, 0);
}

void rig_open(rig *self)
{
    rig_redirect(self);
    rig_start(self);
}

void rig_restart(rig *self, int attempt)
{
    output_end_attempt(self->output);
    close_ranks(self);
    connect_ranks(self, attempt);
}

void rig_close(rig *self)
{
    output_close(self->output);
    ck_assert_msg(!self->events.timers, "a timer is still armed");
    loop_close(&self->events);
    close_ranks(self);
    free(self->ranks);
    for (int stream = 0; stream < 2; stream++) {
        dup2(self->saved_fds[stream], STDOUT_FILENO + stream);
        fd_close(&self->saved_fds[stream]);
        fd_close(&self->readers[stream]);
        free(self->seen[stream]);
    }
}

static void read_all(rig *self)
{
    static char block[1 << 16];
    for (int stream = 0; stream < 2; stream++) {
        for (ssize_t got; self->readers[stream] >= 0 && (got = read(self->readers[stream], block, sizeof block)) > 0;) {
            char *grown = realloc(self->seen[stream], self->seen_bytes[stream] + (size_t)got + 1);
            if (!grown)
                abort();
            *(char *)mempcpy(grown + self->seen_bytes[stream], block, (size_t)got) = '\0';
            self->seen[stream] = grown;
            self->seen_bytes[stream] += (size_t)got;
        }
    }
}

const char *rig_read(rig *self, int stream)
{
    do {
        read_all(self);
        loop_turn(&self->events, false);
    } while (!output_is_flushed(self->output));
    read_all(self);
    return self->seen[stream];
}

const char *rig_await(rig *self, int stream, const char *part)
{
    while (!strstr(rig_read(self, stream), part))
        loop_turn(&self->events, true);
    return self->seen[stream];
}

void rig_write(rig *self, int rank, int stream, const void *data, size_t size_bytes)
{
    for (size_t done_bytes = 0; done_bytes < size_bytes;) {
        ssize_t written = write(self->ranks[rank][stream], (const char *)data + done_bytes,
                                size_min(size_bytes - done_bytes, WRITE_BYTES));
        if (written <= 0)
            ck_abort_msg("rank %d cannot write: %s", rank, strerror(errno));
        done_bytes += (size_t)written;
        /* A terminal passes text on in its own time. This takes it at once, and leaves the stream open. */
        if (self->kind == RIG_TERMINAL)
            output_rank_exited(self->output, rank);
        rig_read(self, stream);
    }
}

void rig_print(rig *self, int rank, int stream, const char *text)
{
    rig_write(self, rank, stream, text, strlen(text));
}

char *screen_of(const char *text)
{
    char *screen = test_format("%s", text);
    char *row = screen, *cursor = screen, *end = screen;
    for (; *text; text++) {
        if (*text == '\r') {
            cursor = row;
        } else if (*text == '\n') {
            *end++ = '\n';
            row = cursor = end;
        } else if (strncmp(text, "\033[K", 3) == 0) {
            end = cursor;
            text += 2;
        } else {
            *cursor++ = *text;
            end = cursor > end ? cursor : end;
        }
    }
    *end = '\0';
    return screen;
}
