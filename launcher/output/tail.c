/* Remembers how a stream ended, for the failure report. */
#include "output/tail.h"

#include <stdio.h>
#include <string.h>

#include "launcher_api/base.h"

#define ESCAPE '\033'

static void forget_last_line(tail *self)
{
    buffer *kept = &self->kept;
    const char *newline = kept->size_bytes > 0 ? memrchr(kept->data, '\n', kept->size_bytes) : NULL;
    kept->size_bytes = newline ? (size_t)(newline - kept->data) + 1 : 0;
    self->cut = self->cut && newline;
}

static void keep(tail *self, const char *data, size_t size_bytes)
{
    buffer *kept = &self->kept;
    size_t skipped_bytes = size_bytes - size_min(size_bytes, TAIL_BYTES);
    size_t dropped_bytes = kept->size_bytes - size_min(kept->size_bytes, TAIL_BYTES - (size_bytes - skipped_bytes));
    if (skipped_bytes > 0)
        self->cut = data[skipped_bytes - 1] != '\n';
    else if (dropped_bytes > 0)
        self->cut = kept->data[dropped_bytes - 1] != '\n';
    buffer_consume(kept, dropped_bytes);
    buffer_append(kept, data + skipped_bytes, size_bytes - skipped_bytes); /* with no memory, the tail is shorter */
}

void tail_add(tail *self, const char *data, size_t size_bytes)
{
    for (const char *end = data + size_bytes; data < end;) {
        const char *carriage_return = memchr(data, '\r', (size_t)(end - data));
        const char *stop = carriage_return ? carriage_return : end;
        if (stop > data) {
            if (self->after_cr && data[0] != '\n')
                forget_last_line(self);
            keep(self, data, (size_t)(stop - data));
        }
        self->after_cr = carriage_return != NULL;
        data = carriage_return ? stop + 1 : end;
    }
}

void tail_free(tail *self)
{
    buffer_free(&self->kept);
    *self = (tail){0};
}

/* The size of the control sequence (a colour, a move) or command (a title, a link) that `text` starts with, or 0. */
static size_t sequence_bytes(const char *text)
{
    if (text[0] != ESCAPE)
        return 0;
    if (text[1] == '[') {
        size_t last = 2 + strspn(text + 2, "0123456789:;<=>? ");
        return text[last] >= '@' && text[last] <= '~' ? last + 1 : 0;
    }
    if (text[1] == ']') {
        size_t last = 2 + strcspn(text + 2, "\a\033\n");
        if (text[last] == '\a')
            return last + 1;
        return text[last] == ESCAPE && text[last + 1] == '\\' ? last + 2 : 0;
    }
    return 0;
}

char *tail_print_line(char *out, const char *line, const char *end)
{
    char *start = out;
    while (line < end) {
        size_t skipped_bytes = sequence_bytes(line);
        size_t character_bytes = text_character_bytes(line);
        if (skipped_bytes > 0) {
            line += skipped_bytes;
        } else if (*line != '\t' && !text_is_printable(line)) {
            out += snprintf(out, sizeof "\\xff", "\\x%02x", (unsigned char)*line++);
        } else {
            out = mempcpy(out, line, character_bytes);
            line += character_bytes;
        }
    }
    while (out > start && (out[-1] == ' ' || out[-1] == '\t'))
        out--;
    if (out > start)
        *out++ = '\n';
    return out;
}

void tail_text(const tail *self, int most_lines, char text[TAIL_TEXT_BYTES])
{
    char raw[TAIL_BYTES + 1] = ""; /* the NUL stops whatever looks ahead */
    const char *end = raw + self->kept.size_bytes;
    if (self->kept.size_bytes > 0)
        memcpy(raw, self->kept.data, self->kept.size_bytes);

    char *out = self->cut ? stpcpy(text, "...") : text;
    for (const char *line = raw; line < end;) {
        const char *newline = memchr(line, '\n', (size_t)(end - line));
        out = tail_print_line(out, line, newline ? newline : end);
        line = newline ? newline + 1 : end;
    }
    if (out > text && out[-1] == '\n')
        out--;
    *out = '\0';

    char *first = out;
    for (int lines = 0; first > text; first--) {
        if (first[-1] == '\n' && ++lines == most_lines)
            break;
    }
    memmove(text, first, (size_t)(out - first) + 1);
}
