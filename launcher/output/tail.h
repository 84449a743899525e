/* Remembers how a stream ended, as a terminal would have left it, for the failure report. */
#pragma once

#include "output/buffer.h"

enum {
    TAIL_BYTES = 2048,
    TAIL_TEXT_BYTES = 4 * TAIL_BYTES + 8 /* every byte may need an escape */
};

/* {0} is an empty one. */
typedef struct {
    buffer kept;
    bool cut;      /* its first line has lost its start */
    bool after_cr; /* a carriage return came last, so more text replaces the last line */
} tail;

void tail_add(tail *self, const char *data, size_t size_bytes);
void tail_free(tail *self);

/* Its last lines that are not blank, with no final newline. Colours and other escape sequences are left out, and
 * control characters and bytes that are not UTF-8 are spelled as \xNN. */
void tail_text(const tail *self, int most_lines, char text[TAIL_TEXT_BYTES]);

/* Writes one line in that way, with a newline, or nothing if it is blank. Returns the end of what it wrote, which takes
 * up to four bytes for each of the line's, and two more. There must be a NUL at or after `end`. */
char *tail_print_line(char *out, const char *line, const char *end);
