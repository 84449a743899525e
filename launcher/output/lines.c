/* Lets many writers share one sink, so that no line has text from two of them.
 *
 * A terminal is shown unfinished lines too. When another writer needs the screen, a progress bar (a line with a
 * carriage return in it) is erased and drawn again below. Any other line is ended, and repeated if it goes on.
 *
 * A file or pipe is shown only those unfinished lines that are progress bars. Nothing can be erased there, and no byte
 * is repeated or dropped: another writer ends the bar's line, and the bar goes on in a new one. */
#include "output/lines.h"

#include <string.h>

#include "launcher_api/base.h"

#define ERASE_LINE "\r\033[K"

enum {
    PREVIEW_MS = 30,       /* unbuffered programs write a line in several pieces: give it time to end */
    SLOW_PREVIEW_MS = 200, /* where a preview would cut off another, or is unlikely to be a prompt */
    PROMPT_MAX_BYTES = 2048,
    FIRST_BAR_PAUSE_MS = 1000, /* in a file or pipe, the delay doubles each time that a bar needs a new line */
    LAST_BAR_PAUSE_MS = 32000
};

static bool is_bar(const writer *self)
{
    return self->held.size_bytes > 0 && memchr(self->held.data, '\r', self->held.size_bytes);
}

static void schedule_preview(writer *self)
{
    bool is_long = self->held.size_bytes > PROMPT_MAX_BYTES && !is_bar(self);
    if (self->preview.is_armed && !is_long)
        return;
    int delay_ms = is_long || self->to->owner ? SLOW_PREVIEW_MS : PREVIEW_MS;
    loop_arm(self->to->sink.events, &self->preview, deadline_after_ms(delay_ms));
}

static void schedule_bar(writer *self)
{
    if (self->preview.is_armed)
        return;
    bool has_line = self->to->owner == self;
    if (self->bar_pause_ms == 0)
        self->bar_pause_ms = FIRST_BAR_PAUSE_MS;
    else if (!has_line && self->bar_pause_ms < LAST_BAR_PAUSE_MS)
        self->bar_pause_ms *= 2;
    loop_arm(self->to->sink.events, &self->preview, deadline_after_ms(has_line ? PREVIEW_MS : self->bar_pause_ms));
}

static void cancel_preview(writer *self)
{
    if (self->preview.is_armed)
        loop_arm(self->to->sink.events, &self->preview, NO_DEADLINE);
}

void writer_postpone(writer *self)
{
    if (self->to->sink.terminal) /* elsewhere, a reader that is always behind would never see the bar */
        cancel_preview(self);
}

static void begin_line(console *to, const char *how)
{
    sink_put(&to->sink, how, strlen(how));
    to->mid_line = false;
    to->tagged = false;
    to->owner = NULL;
}

/* Clears the console's last line of another writer's text. An erased progress bar is redrawn by itself only after whole
 * lines; otherwise two bars would erase each other for ever. */
static void claim_line(writer *self, bool for_whole_lines)
{
    console *to = self->to;
    writer *other = to->owner;
    if (!to->mid_line || other == self)
        return;
    if (other && to->sink.terminal && is_bar(other)) {
        begin_line(to, ERASE_LINE);
        other->shown_bytes = 0;
        if (for_whole_lines)
            schedule_preview(other);
        return;
    }
    begin_line(to, "\n");
    if (other)
        other->cut_off = other->shown_bytes > 0 || other->is_streamed_bar;
}

/* The size of the text up to and including the first newline, or carriage return if those count. */
static size_t row_bytes(const char *data, size_t size_bytes, bool honours_cr)
{
    if (!honours_cr) {
        const char *newline = memchr(data, '\n', size_bytes);
        return newline ? (size_t)(newline - data) + 1 : size_bytes;
    }
    size_t count = 1;
    while (count < size_bytes && data[count - 1] != '\n' && data[count - 1] != '\r')
        count++;
    return count;
}

static void put_tagged(writer *self, const char *data, size_t size_bytes)
{
    console *to = self->to;
    size_t tag_bytes = strlen(self->tag);
    bool honours_cr = to->sink.terminal || self->is_streamed_bar; /* "tail -f" may show it on a terminal */
    for (size_t count; size_bytes > 0; data += count, size_bytes -= count) {
        count = row_bytes(data, size_bytes, honours_cr);
        bool ends_in_cr = honours_cr && data[count - 1] == '\r';
        bool only_moves =
            count == 1 && (to->mid_line ? ends_in_cr || data[0] == '\n' : ends_in_cr && to->sink.terminal);
        if (!to->tagged && !only_moves)
            sink_put(&to->sink, self->tag, tag_bytes);
        sink_put(&to->sink, data, count);
        to->mid_line = data[count - 1] != '\n';
        to->tagged = to->mid_line && !ends_in_cr;
    }
}

/* Call claim_line() first. */
static void put(writer *self, const char *data, size_t size_bytes)
{
    console *to = self->to;
    if (size_bytes == 0)
        return;
    if (self->tag[0])
        put_tagged(self, data, size_bytes);
    else
        sink_put(&to->sink, data, size_bytes);
    to->mid_line = data[size_bytes - 1] != '\n';
    to->owner = to->mid_line ? self : NULL;
}

static bool has_unshown_text(const writer *self)
{
    return self->shown_bytes < self->held.size_bytes;
}

static void put_held(writer *self, bool for_whole_lines)
{
    claim_line(self, for_whole_lines);
    if (self->cut_off)
        self->shown_bytes = 0;
    if (has_unshown_text(self))
        put(self, self->held.data + self->shown_bytes, self->held.size_bytes - self->shown_bytes);
    self->shown_bytes = self->held.size_bytes;
    self->cut_off = false;
}

static void forget_held(writer *self)
{
    cancel_preview(self);
    buffer_free(&self->held);
    self->is_streamed_bar = false;
    self->bar_pause_ms = 0;
    self->shown_bytes = 0;
    self->cut_off = false;
}

/* Writes the held text and then `data`, and holds neither. */
static void put_through(writer *self, const char *data, size_t size_bytes)
{
    if (self->cut_off && !has_unshown_text(self) && data[0] == '\n') {
        /* The preview was the whole line, and has been given its newline. */
        forget_held(self);
        data++;
        size_bytes--;
    }
    if (size_bytes == 0)
        return;
    put_held(self, data[size_bytes - 1] == '\n');
    put(self, data, size_bytes);
    forget_held(self);
}

/* A bar may run for days without a newline. Only its last drawing is needed to bring it back. */
static void forget_overwritten(writer *self)
{
    size_t end = self->held.size_bytes;
    while (end > 1 && self->held.data[end - 1] == '\r' && self->held.size_bytes - end < PROMPT_MAX_BYTES)
        end--;
    const char *drawing = memrchr(self->held.data, '\r', end);
    if (drawing)
        buffer_consume(&self->held, (size_t)(drawing - self->held.data));
}

static void put_preview(writer *self)
{
    cancel_preview(self);
    if (!has_unshown_text(self))
        return;
    self->is_streamed_bar = !self->to->sink.terminal;
    put_held(self, false);
    if (self->is_streamed_bar)
        buffer_free(&self->held);
    else
        forget_overwritten(self);
    self->shown_bytes = self->held.size_bytes;
}

void writer_preview(writer *self)
{
    put_preview(self);
    sink_flush(&self->to->sink);
}

static void preview_expired(void *context)
{
    writer_preview(context);
}

static void hold(writer *self, const char *data, size_t size_bytes)
{
    console *to = self->to;
    bool fits = self->pace == PACE_LINES && self->held.size_bytes + size_bytes <= LINE_MAX_BYTES;
    if (!fits || !buffer_append(&self->held, data, size_bytes))
        put_through(self, data, size_bytes);
    else if (to->sink.terminal && to->owner == self)
        put_preview(self);
    else if (to->sink.terminal)
        schedule_preview(self);
    else if (self->bar_pause_ms > 0 || memchr(data, '\r', size_bytes))
        schedule_bar(self);
}

void writer_start(writer *self, console *to, writer_pace pace, const char *tag)
{
    *self = (writer){.to = to, .pace = pace, .tag = tag, .preview = {.expired = preview_expired, .context = self}};
}

void writer_write(writer *self, const char *data, size_t size_bytes)
{
    if (self->pace == PACE_RAW) {
        put(self, data, size_bytes);
    } else {
        const char *last_newline = memrchr(data, '\n', size_bytes);
        size_t whole_bytes = last_newline ? (size_t)(last_newline - data) + 1 : 0;
        if (whole_bytes > 0)
            put_through(self, data, whole_bytes);
        if (whole_bytes < size_bytes)
            hold(self, data + whole_bytes, size_bytes - whole_bytes);
    }
    sink_flush(&self->to->sink);
}

void writer_finish(writer *self)
{
    bool had_unshown_text = has_unshown_text(self);
    if (had_unshown_text)
        put_held(self, true);
    forget_held(self);
    if (self->to->owner == self)
        self->to->owner = NULL;
    if (had_unshown_text)
        sink_flush(&self->to->sink);
}

void writer_withdraw(writer *self)
{
    forget_held(self);
    if (self->to->owner == self) {
        begin_line(self->to, ERASE_LINE);
        sink_flush(&self->to->sink);
    }
}
