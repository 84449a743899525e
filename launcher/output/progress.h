/* The progress bar that a terminal shows while a slow model loads. */
#pragma once

#include "output/lines.h"

typedef struct {
    writer writer;
    timer redraw;
    int64_t next_ns; /* nothing is drawn before then; 0 between loads */
    uint64_t done_bytes;
    uint64_t total_bytes;
} progress;

void progress_start(progress *self, console *to);

/* The first call of a load starts its clock. */
void progress_update(progress *self, uint64_t done_bytes, uint64_t total_bytes);

/* Erases the bar. */
void progress_end(progress *self);
