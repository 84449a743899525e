/* Feeds an INI file to inih, one clean line at a time.
 *
 * Left to itself, inih splits long lines, cuts section names short, takes indented keys for continuations, knows no
 * quotes and hides empty sections. So the feeder deals with headers, comments and continuations, and holds each value
 * back: inih sees no more of a line than the start of its key and the separator, and behaves the same however it was
 * built. */
#include "config/ini_lines.h"

#include <ctype.h>
#include <ini.h>
#include <string.h>

#include "base/size.h"
#include "config/words.h"

typedef struct {
    char *rest; /* the lines not yet read, or NULL */
    int lines_read;
    ini_entry entry;
    char *pending; /* the line that inih was given, until it finds a key there */
    faults *found;
    void (*take)(void *context, const ini_entry *entry);
    void *context;
} feeder;

/* Carried from a line to its continuation. */
typedef struct {
    char mark; /* the quote that is open, or 0 */
    bool has_escapes;
} quoting;

static bool ends_in_backslash(const char *line)
{
    size_t length = strlen(line), count = 0;
    while (count < length && line[length - 1 - count] == '\\')
        count++;
    return count % 2 == 1;
}

/* An apostrophe within a word opens nothing, nor does a quote that can never close. */
static bool quote_opens(const char *line, const char *at)
{
    if ((*at != '"' && *at != '\'') || (*at == '\'' && at > line && isalnum((unsigned char)at[-1])))
        return false;
    return strchr(at + 1, *at) || ends_in_backslash(at);
}

/* The line is trimmed. A comment starts with ";" or "#", at its start or after a blank, outside quotes. */
static void comment_cut(char *line, quoting *quote)
{
    bool after_blank = true;
    for (char *at = line; *at;) {
        size_t blank_bytes = words_blank_bytes(at);
        if (!quote->mark && after_blank && (*at == ';' || *at == '#')) {
            *at = '\0';
            return;
        }
        if (*at == '\\' && at[1] && !words_blank_bytes(at + 1) && (!quote->mark || quote->has_escapes))
            at++;
        else if (*at == quote->mark)
            quote->mark = 0;
        else if (!quote->mark && quote_opens(line, at))
            *quote = (quoting){*at, *at == '"' || (at > line && at[-1] == '$')};
        after_blank = blank_bytes > 0;
        at += after_blank ? blank_bytes : 1;
    }
}

/* The next line, joined in place with those that continue it, trimmed and without comments. */
static char *line_take(feeder *self)
{
    char *start = self->rest, *end = start;
    self->entry.origin.line = self->lines_read + 1;
    self->entry.indented = words_blank_bytes(start) > 0;
    quoting quote = {0};
    for (bool continues = true; continues && self->rest;) {
        char *raw = strsep(&self->rest, "\n");
        self->lines_read++;
        bool is_continuation = raw != start;
        bool wants_space = end > start && end[-1] != ' ' && words_blank_bytes(raw) > 0;
        char *line = words_trim(raw);
        bool had_backslash = ends_in_backslash(line);
        comment_cut(line, &quote);
        line = words_trim(line);
        /* One of a command's lines may be commented out, backslash and all. */
        continues = *line ? ends_in_backslash(line) : is_continuation && had_backslash;
        size_t length = strlen(line) - (*line && continues ? 1 : 0);
        if (wants_space)
            *end++ = ' ';
        end = (char *)memmove(end, line, length) + length;
    }
    *end = '\0';
    return words_trim(start);
}

static void header_take(feeder *self, char *line)
{
    char *closing = strchr(line, ']');
    const char *after = closing ? words_trim(closing + 1) : "";
    self->entry.name = self->entry.value = NULL;
    if (!closing) {
        faults_add(self->found, self->entry.origin, "the section %s lacks its closing \"]\"", text_quote(line).text);
    } else if (*after && *after != ';' && *after != '#') {
        faults_add(self->found, self->entry.origin, "%s follows the section's name; give it a line of its own",
                   text_quote(after).text);
    } else {
        *closing = '\0';
        self->entry.name = words_trim(line + 1);
    }
    self->take(self->context, &self->entry);
}

static void pending_report(feeder *self)
{
    phrase line = text_quote(self->pending);
    if (strpbrk(self->pending, "=:"))
        faults_add(self->found, self->entry.origin, "the line %s has no key before its value", line.text);
    else if (self->entry.indented)
        faults_add(self->found, self->entry.origin,
                   "the indented line %s is no key or section; to continue a value, end the line before with \\",
                   line.text);
    else
        faults_add(self->found, self->entry.origin, "cannot read %s; write \"key = value\", \"[section]\" or a comment",
                   line.text);
    self->pending = NULL;
}

static char *feed(char *buffer, int capacity_bytes, void *stream)
{
    feeder *self = stream;
    if (self->pending)
        pending_report(self);
    while (self->rest && !self->pending) {
        char *line = line_take(self);
        if (*line == '[')
            header_take(self, line);
        else if (*line)
            self->pending = line;
    }
    if (!self->pending)
        return NULL;
    size_t key_bytes = strcspn(self->pending, "=:");
    int shown_bytes = (int)size_min(key_bytes, (uint64_t)capacity_bytes / 2);
    snprintf(buffer, (size_t)capacity_bytes, "%.*s%.1s\n", shown_bytes, self->pending, self->pending + key_bytes);
    return buffer;
}

static int key_found(void *user, const char *section, const char *name, const char *value)
{
    (void)section;
    feeder *self = user;
    char *separator = strpbrk(self->pending, "=:");
    if (!value || !separator || *name == '\0')
        return 0;
    self->entry.value = words_trim(separator + 1);
    *separator = '\0';
    self->entry.name = words_trim(self->pending);
    self->pending = NULL;
    self->take(self->context, &self->entry);
    return 1;
}

rankrun_status ini_lines_parse(char *text, const char *file_name, faults *found,
                               void (*take)(void *context, const ini_entry *entry), void *context)
{
    feeder self = {.rest = text,
                   .entry.origin = {.kind = ORIGIN_FILE, .name = file_name},
                   .found = found,
                   .take = take,
                   .context = context};
    /* A build of inih may stop at a line that it cannot read. Then it starts again from the next. */
    do {
        if (ini_parse_stream(feed, &self, key_found, &self) < 0)
            return error_no_memory();
    } while (self.rest || self.pending);
    return RANKRUN_OK;
}
