/* The progress bar that a terminal shows while a slow model loads. */
#include "output/progress.h"

#include <stdio.h>
#include <string.h>

#include "launcher_api/base.h"

#define FULL_BAR "####################"
#define ERASE_TO_END "\033[K"

enum {
    QUIET_MS = 1000,
    REDRAW_MS = 100,
    BAR_COLUMNS = sizeof FULL_BAR - 1,
    MOST_COLUMNS = 80
};

static void draw(progress *self)
{
    double share = self->done_bytes < self->total_bytes ? (double)self->done_bytes / (double)self->total_bytes : 1;
    char frame[MOST_COLUMNS + sizeof ERASE_TO_END];
    /* The last column stays free: a row that wraps cannot be erased. */
    int columns = sink_columns(&self->writer.to->sink);
    size_t room_bytes = columns > 0 ? size_min((size_t)columns, MOST_COLUMNS) : MOST_COLUMNS;
    int length = snprintf(frame, sizeof frame, "\rrankrun: loading the model %3d%% [%-*.*s] %.10s / %.10s",
                          (int)(share * 100), BAR_COLUMNS, (int)(share * BAR_COLUMNS), FULL_BAR,
                          text_bytes(self->done_bytes).text, text_bytes(self->total_bytes).text);
    const char *end = stpcpy(frame + size_min((size_t)length, room_bytes), ERASE_TO_END);
    writer_write(&self->writer, frame, (size_t)(end - frame));
    writer_preview(&self->writer);
}

static void redraw_expired(void *context)
{
    progress *self = context;
    const console *to = self->writer.to;
    self->next_ns = deadline_after_ms(REDRAW_MS);
    bool rank_has_the_line = to->owner && to->owner != &self->writer;
    if (!rank_has_the_line && !sink_is_full(&to->sink))
        draw(self);
}

void progress_start(progress *self, console *to)
{
    *self = (progress){.redraw = {.expired = redraw_expired, .context = self}};
    writer_start(&self->writer, to, PACE_LINES, "");
}

void progress_update(progress *self, uint64_t done_bytes, uint64_t total_bytes)
{
    const sink *target = &self->writer.to->sink;
    if (!target->terminal)
        return;
    self->done_bytes = done_bytes;
    self->total_bytes = total_bytes;
    if (self->next_ns == 0)
        self->next_ns = deadline_after_ms(QUIET_MS);
    if (!self->redraw.is_armed)
        loop_arm(target->events, &self->redraw, self->next_ns);
}

void progress_end(progress *self)
{
    if (self->next_ns == 0)
        return;
    loop_arm(self->writer.to->sink.events, &self->redraw, NO_DEADLINE);
    self->next_ns = 0;
    writer_withdraw(&self->writer);
}
