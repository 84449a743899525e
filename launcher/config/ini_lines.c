/* Splits the text of an INI file into section headers and keys.
 *
 * inih parses the "key = value" lines. The rest is done here, because inih would misread valid configs:
 * - comments: it knows neither quotes nor a "#" after a value;
 * - continuation: it joins lines by their indentation, not at a backslash;
 * - headers: it cuts a name at 49 bytes, ignores text after the "]", and never reports an empty section;
 * - a key's line that is over INI_MAX_LINE or has a ";" in it, both of which it would cut short.
 * Only Debian's build has run-time options, and they cover only the last case. */
#include "config/ini_lines.h"

#include <ctype.h>
#include <ini.h>
#include <string.h>

#include "config/words.h"

typedef struct {
    char *rest; /* the lines not yet read, or NULL */
    int lines_read;
} line_source;

/* The quote that is open, which may close on a continuation line. */
typedef struct {
    char mark; /* the quote character, or 0 if none is open */
    bool has_escapes;
} quoting;

static bool ends_in_backslash(const char *line)
{
    size_t length = strlen(line), count = 0;
    while (count < length && line[length - 1 - count] == '\\')
        count++;
    return count % 2 == 1;
}

/* An apostrophe within a word is plain text, and so is a quote that has no closing one. */
static bool quote_opens(const char *line, const char *at)
{
    if ((*at != '"' && *at != '\'') || (*at == '\'' && at > line && isalnum((unsigned char)at[-1])))
        return false;
    return strchr(at + 1, *at) || ends_in_backslash(at);
}

/* Removes the comment from a trimmed line. It starts with ";" or "#", first or after a blank, and outside quotes. */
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
static char *line_take(line_source *self)
{
    char *start = self->rest, *end = start;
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
        /* A continuation line that is commented out does not end the value, if it still ends in a backslash. */
        continues = *line ? ends_in_backslash(line) : is_continuation && had_backslash;
        size_t length = strlen(line) - (*line && continues ? 1 : 0);
        if (wants_space)
            *end++ = ' ';
        end = (char *)memmove(end, line, length) + length;
    }
    *end = '\0';
    return words_trim(start);
}

/* Leaves the entry's name NULL if the header is malformed. */
static void header_parse(char *line, ini_entry *entry, faults *found)
{
    char *closing = strchr(line, ']');
    const char *after = closing ? words_trim(closing + 1) : "";
    if (!closing) {
        faults_add(found, entry->origin, "the section %s lacks its closing \"]\"", text_quote(line).text);
    } else if (*after && *after != ';' && *after != '#') {
        faults_add(found, entry->origin, "%s follows the section's name; give it a line of its own",
                   text_quote(after).text);
    } else {
        *closing = '\0';
        entry->name = words_trim(line + 1);
    }
}

/* inih's handler. Its strings last only for the call, so they are stored over the line, at the entry's name. */
static int key_store(void *user, const char *section, const char *name, const char *value)
{
    (void)section;
    ini_entry *entry = user;
    if (*name == '\0')
        return 0;
    entry->value = stpcpy(entry->name, name) + 1;
    stpcpy(entry->value, value);
    return 1;
}

static bool key_parse(char *line, ini_entry *entry)
{
    entry->name = line;
    if (strlen(line) + sizeof "\r\n" <= INI_MAX_LINE && !strchr(line, ';')) {
        ini_parse_string(line, key_store, entry);
    } else if (strcspn(line, "=:") > 0) {
        entry->value = line;
        strsep(&entry->value, "=:");
    }
    if (!entry->value)
        return false;
    entry->name = words_trim(entry->name); /* inih trims only ASCII blanks */
    entry->value = words_trim(entry->value);
    return true;
}

static void malformed_line_report(const char *line, const ini_entry *entry, faults *found)
{
    phrase quoted = text_quote(line);
    if (strpbrk(line, "=:"))
        faults_add(found, entry->origin, "the line %s has no key before its value", quoted.text);
    else if (entry->indented)
        faults_add(found, entry->origin,
                   "the indented line %s is no key or section; to continue a value, end the line before with \\",
                   quoted.text);
    else
        faults_add(found, entry->origin, "cannot read %s; write \"key = value\", \"[section]\" or a comment",
                   quoted.text);
}

void ini_lines_parse(char *text, const char *file_name, faults *found,
                     void (*take)(void *context, const ini_entry *entry), void *context)
{
    for (line_source source = {.rest = text}; source.rest;) {
        ini_entry entry = {.origin = {ORIGIN_FILE, source.lines_read + 1, file_name},
                           .indented = words_blank_bytes(source.rest) > 0};
        char *line = line_take(&source);
        if (*line == '[') {
            header_parse(line, &entry, found);
            take(context, &entry);
        } else if (key_parse(line, &entry)) {
            take(context, &entry);
        } else if (*line) {
            malformed_line_report(line, &entry, found);
        }
    }
}
