/* Runs the launcher's output side inside a test, which plays the ranks and the reader. One rig at a time. */
#pragma once

#include "io/say.h"
#include "output/output.h"
#include "support/harness.h"

/* What the launcher's stdout and stderr are. */
typedef enum {
    RIG_PIPE,
    RIG_SOCKET,
    RIG_TERMINAL,
    RIG_FILE
} rig_kind;

enum {
    RIG_OUT = 0,
    RIG_ERR = 1,
    RIG_COLUMNS = 100,
    RIG_ROWS = 30,
    RIG_FIRST_RANK = 8
};

/* Set the first fields, then open it. */
typedef struct {
    rig_kind kind;
    bool merged; /* as after 2>&1; read it as RIG_OUT */
    int rank_count;
    config settings;

    loop events;
    output *output;
    int (*ranks)[2]; /* each rank's stdout and stderr, or -1 */
    int readers[2];
    char *seen[2]; /* all that has been read, with a NUL after it */
    size_t seen_bytes[2];
    int saved_fds[2];
} rig;

/* rig_open() calls the other two. A test that calls them itself may change descriptors 1 and 2 in between. */
void rig_redirect(rig *self);
void rig_start(rig *self);
void rig_open(rig *self);
void rig_close(rig *self);

/* Ends the attempt, closes the ranks' ends, and connects them again. */
void rig_restart(rig *self, int attempt);

/* The rank writes, while the loop turns and the reader reads. On return the launcher has taken all of it. */
void rig_write(rig *self, int rank, int stream, const void *data, size_t size_bytes);
void rig_print(rig *self, int rank, int stream, const char *text);

/* Turns the loop and reads until everything is written. Returns all that was ever read. */
const char *rig_read(rig *self, int stream);

/* The same, until `part` has been read; for what a timer brings. */
const char *rig_await(rig *self, int stream, const char *part);

/* The rows that a terminal would show for this text, joined by newlines. It knows "\r" and "erase to the row's end". */
char *screen_of(const char *text);
