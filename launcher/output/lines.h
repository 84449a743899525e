/* Lets many writers (the ranks' streams, the launcher's messages) share one sink, so that no line has text from two of
 * them. An unfinished line is held back; showing it before its newline arrives is called a preview. */
#pragma once

#include "output/sink.h"

enum {
    LINE_MAX_BYTES = 1 << 20 /* a longer line goes out in pieces */
};

/* A sink, and the state of its last line. Zero it, then open the sink. */
typedef struct {
    sink sink;
    bool mid_line;
    bool tagged;          /* the line has its tag, and no carriage return has gone back over it */
    struct writer *owner; /* the writer whose unfinished line this is, or NULL */
} console;

/* When a writer passes its text on. */
typedef enum {
    PACE_LINES, /* a line is held until it ends; it is previewed on a terminal, or if it is a progress bar */
    PACE_EAGER, /* nothing is held: for a console's only regular writer */
    PACE_RAW    /* nothing is held or added, so lines may mix */
} writer_pace;

/* One source of text for a console. Its owner keeps it at a fixed address until it is finished. */
typedef struct writer {
    console *to;
    writer_pace pace;
    const char *tag;
    buffer held;          /* the unfinished line */
    size_t shown_bytes;   /* how much of that has been previewed */
    bool cut_off;         /* another's text followed the preview, so the line must start again */
    bool is_streamed_bar; /* it is a progress bar that has been previewed in a file or pipe */
    int bar_pause_ms;     /* how long that bar last waited for the line; 0 if it is no bar */
    timer preview;
} writer;

/* The tag is borrowed. */
void writer_start(writer *self, console *to, writer_pace pace, const char *tag);
void writer_write(writer *self, const char *data, size_t size_bytes);

/* Cancels a pending preview, when more text is known to be waiting and a preview would only split the line. */
void writer_postpone(writer *self);

/* Shows the unfinished line on a terminal now. */
void writer_preview(writer *self);

/* Each empties the unfinished line: the first writes it out, the second erases it. The writer can be used again. */
void writer_finish(writer *self);
void writer_withdraw(writer *self);
