/* Carries what the ranks write to the launcher's stdout and stderr and to log files, from the supervisor's loop.
 *
 * The caller blocks SIGPIPE and SIGXFSZ and has descriptors 0 to 2 open. A child that does not exec must close what
 * it inherited from here, or a rank would not notice that its reader is gone. */
#pragma once

#include "config/config.h"
#include "io/loop.h"
#include "output/tracebacks.h"

typedef struct output output;

enum {
    OUTPUT_TEMPLATE = -1, /* in place of a local rank */
    OUTPUT_TAIL_LINES = 10
};

/* Creates the run's log folder, if one is needed, and takes over say(). `settings` must outlive the result. */
rankrun_status output_open(loop *events, const config *settings, const char *run_id, int rank_count, int first_rank,
                           output **opened);

/* Drops what is not yet written, reports that as a loss, and lets say() write to stderr again. NULL is ignored. */
void output_close(output *self);

/* Forgets the last attempt's tails. Attempts count from 0. */
void output_begin_attempt(output *self, int attempt);

/* Gives a child's stdout in fds[0] and its stderr in fds[1], close-on-exec and above 2. The caller closes them once
 * the child has them. The template's streams need no attempt, and last until it is connected again. */
rankrun_status output_connect(output *self, int local_rank, int fds[2]);

/* Reads what the child left in its pipes, without waiting for end-of-file. Its descendants can still write. */
void output_rank_exited(output *self, int local_rank);

/* Reads what is left, and closes the ranks' streams. What say() prints next comes after all of it. */
void output_end_attempt(output *self);

/* The last lines of a child's stderr, safe to print, with no final newline; "" if there are none, as under `raw`.
 * The tail lasts until the next attempt begins, and the text until the next call. */
const char *output_stderr_tail(output *self, int local_rank);

/* The last line of either stream, in the same way, and when the child last wrote to one, or 0. */
const char *output_last_line(output *self, int local_rank);
int64_t output_last_write_ns(output *self, int local_rank);

/* Whether any stream ends in a debugger's prompt. */
bool output_shows_prompt(output *self);

/* Whether a child may be blocked in a write, because the launcher's own reader is slow. */
bool output_holds_ranks_up(output *self);

/* What a child's stderr has shown of exceptions. It lasts as long as the tail. */
tracebacks *output_tracebacks(output *self, int local_rank);

/* The folder that holds this run's logs, or NULL. */
const char *output_log_folder(const output *self);

/* Passes the terminal's size on to the ranks' terminals. Those are nobody's controlling terminal, so the caller then
 * sends SIGWINCH to the ranks' process groups. */
void output_resize(output *self);

/* Shows the progress of the model's load. The first call starts the clock, so make one as the load begins. */
void output_progress(output *self, uint64_t done_bytes, uint64_t total_bytes);
void output_progress_end(output *self);

/* Whether all that was read has been written out. Until then the loop has something to wait for. Wait for this before a
 * restart, or a stuck reader lets the queue grow with each attempt. */
bool output_is_flushed(const output *self);

/* Whether the reader of stdout or stderr has gone, which explains a rank's SIGPIPE. */
bool output_reader_closed(const output *self);

/* Fails if output_open() could not create the log folder, and creates nothing. */
rankrun_status output_check_logs(const config *settings, int rank_count);
