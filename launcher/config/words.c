/* Parses and prints the blanks, quotes and lists within a value. */
#include "config/words.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "launcher_api/base.h"

/* What word processors and web pages put in place of quotes. */
static const char *const curly_quotes[][2] = {{"\u201c", "\u201d"}, {"\u2018", "\u2019"}};
enum {
    CURLY_BYTES = 3
};

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

size_t words_blank_bytes(const char *text)
{
    static const char *const wide[] = {"\u00a0", "\u2007", "\u2009", "\u200b", "\u202f", "\u3000", "\ufeff"};
    if ((unsigned char)*text < 0x80)
        return isspace((unsigned char)*text) ? 1 : 0;
    for (size_t i = 0; i < COUNT_OF(wide); i++) {
        if (starts_with(text, wide[i]))
            return strlen(wide[i]);
    }
    return 0;
}

static size_t leading_blank_bytes(const char *text)
{
    size_t total = 0;
    while (words_blank_bytes(text + total) > 0)
        total += words_blank_bytes(text + total);
    return total;
}

static size_t trimmed_length(const char *text)
{
    size_t length = 0;
    for (size_t at = leading_blank_bytes(text); text[at]; at += leading_blank_bytes(text + at))
        length = ++at;
    return length;
}

char *words_trim(char *text)
{
    text += leading_blank_bytes(text);
    text[trimmed_length(text)] = '\0';
    return text;
}

static bool quote_opens(const char *text)
{
    return *text == '"' || *text == '\'' || starts_with(text, "$'");
}

/* The size of the quoted run that `text` opens, quotes and all; 0 if it never closes. */
static size_t quoted_bytes(const char *text)
{
    bool has_escapes = *text != '\'';
    size_t opening = *text == '$' ? 1 : 0;
    for (size_t at = opening + 1; text[at]; at++) {
        if (text[at] == text[opening])
            return at + 1;
        if (has_escapes && text[at] == '\\' && text[at + 1])
            at++;
    }
    return 0;
}

/* `*cursor` is at a backslash within $'...'. Moves to the last byte of the escape, and returns what it stands for. */
static char escape_take(const char **cursor)
{
    static const char letters[] = "nrt\\'\"", meanings[] = "\n\r\t\\'\"";
    const char *escape = *cursor + 1;
    const char *letter = strchr(letters, *escape);
    if (letter) {
        *cursor = escape;
        return meanings[letter - letters];
    }
    if (*escape != 'x' || !isxdigit((unsigned char)escape[1]) || !isxdigit((unsigned char)escape[2]) ||
        starts_with(escape, "x00"))
        return '\\';
    *cursor = escape + 2;
    return (char)strtol((char[]){escape[1], escape[2], '\0'}, NULL, 16);
}

/* Writes what a quoted run stands for, and returns the end of that. `out` may be `text`. */
static char *quoted_copy(char *out, const char *text, size_t size_bytes)
{
    char style = *text;
    const char *closing = text + size_bytes - 1;
    for (const char *at = text + (style == '$' ? 2 : 1); at < closing; at++) {
        if (*at == '\\' && style == '$')
            *out++ = escape_take(&at);
        else if (*at == '\\' && style == '"' && strchr("\"\\$`", at[1]))
            *out++ = *++at;
        else
            *out++ = *at;
    }
    return out;
}

static bool is_curly_quoted(const char *text)
{
    for (size_t i = 0; i < COUNT_OF(curly_quotes); i++) {
        const char *closing = starts_with(text, curly_quotes[i][0]) ? strstr(text, curly_quotes[i][1]) : NULL;
        if (closing && closing[CURLY_BYTES] == '\0')
            return true;
    }
    return false;
}

bool words_are_quoted(const char *text)
{
    return is_curly_quoted(text) || (*text != '$' && quote_opens(text) && quoted_bytes(text) == strlen(text));
}

char *words_unquote(char *text)
{
    size_t length = strlen(text);
    if (is_curly_quoted(text)) {
        text[length - CURLY_BYTES] = '\0';
        return text + CURLY_BYTES;
    }
    if (quote_opens(text) && quoted_bytes(text) == length)
        *quoted_copy(text, text, length) = '\0';
    return text;
}

static size_t item_bytes(const char *text)
{
    size_t at = quote_opens(text) ? quoted_bytes(text) : 0;
    for (bool in_brackets = false; text[at] && (text[at] != ',' || in_brackets); at++) {
        if (text[at] == '\\' && text[at + 1])
            at++;
        else if (text[at] == '[' || text[at] == ']')
            in_brackets = text[at] == '[';
    }
    return at;
}

char *words_next_item(char **cursor)
{
    char *item = *cursor + leading_blank_bytes(*cursor);
    while (*item == ',')
        item += 1 + leading_blank_bytes(item + 1);
    if (*item == '\0')
        return NULL;
    char *end = item + item_bytes(item);
    *cursor = *end ? end + 1 : end;
    *end = '\0';
    return words_trim(item);
}

/* Copies one word of a command without its quotes, and moves both cursors past it. */
static rankrun_status word_take(const char **cursor, char **out)
{
    const char *at = *cursor;
    while (*at && words_blank_bytes(at) == 0) {
        if (quote_opens(at)) {
            size_t size_bytes = quoted_bytes(at);
            if (size_bytes == 0)
                return error_set(RANKRUN_E_INVALID, "the quote at %s is never closed", text_quote(at).text);
            *out = quoted_copy(*out, at, size_bytes);
            at += size_bytes;
            continue;
        }
        if (*at == '\\' && at[1])
            at++;
        *(*out)++ = *at++;
    }
    *(*out)++ = '\0';
    *cursor = at;
    return RANKRUN_OK;
}

rankrun_status words_split(arena *memory, const char *text, const char *home, char ***argv, size_t *argc)
{
    size_t length = strlen(text), count = 0;
    char *out = arena_allocate(memory, length + 1);
    char **words = arena_allocate(memory, (length / 2 + 2) * sizeof *words);
    if (!out || !words)
        return error_no_memory();
    for (text += leading_blank_bytes(text); *text; text += leading_blank_bytes(text)) {
        bool from_home = home && starts_with(text, "~/");
        char *word = out;
        rankrun_status status = word_take(&text, &out);
        if (status != RANKRUN_OK)
            return status;
        words[count] = from_home ? arena_format(memory, "%s%s", home, word + 1) : word;
        if (!words[count++])
            return error_no_memory();
    }
    *argv = words;
    *argc = count;
    return RANKRUN_OK;
}

static int name_letter(char letter)
{
    return letter == '-' ? '_' : tolower((unsigned char)letter);
}

bool words_match(const char *typed, const char *name)
{
    while (*typed && name_letter(*typed) == name_letter(*name)) {
        typed++;
        name++;
    }
    return *typed == '\0' && *name == '\0';
}

static bool needs_escapes(const char *text)
{
    for (; *text; text += text_character_bytes(text)) {
        if (*text == '\\' || *text == '\'' || !text_is_printable(text))
            return true;
    }
    return false;
}

static void print_escaped(const char *text, FILE *out)
{
    fputs("$'", out);
    while (*text) {
        size_t size_bytes = text_is_printable(text) ? text_character_bytes(text) : 1;
        if (*text == '\n')
            fputs("\\n", out);
        else if (!text_is_printable(text))
            fprintf(out, "\\x%02x", (unsigned char)*text);
        else
            fprintf(out, "%s%.*s", *text == '\\' || *text == '\'' ? "\\" : "", (int)size_bytes, text);
        text += size_bytes;
    }
    fputc('\'', out);
}

static void print_word(const char *text, bool is_plain, FILE *out)
{
    if (needs_escapes(text))
        print_escaped(text, out);
    else
        fprintf(out, is_plain && *text ? "%s" : "'%s'", text);
}

static bool is_plain_value(const char *text)
{
    return !strpbrk(text, "\";#") && !is_curly_quoted(text) && words_blank_bytes(text) == 0 &&
           trimmed_length(text) == strlen(text);
}

void words_print_value(const char *text, FILE *out)
{
    print_word(text, is_plain_value(text), out);
}

void words_print_item(const char *text, FILE *out)
{
    /* Plain quotes around a whole value would be read as enclosing a list. */
    if (is_plain_value(text) && text[item_bytes(text)] == '\0')
        print_word(text, true, out);
    else
        print_escaped(text, out);
}

void words_print_argument(const char *text, bool is_alone, FILE *out)
{
    bool is_plain = true;
    for (const char *at = text; *at; at++)
        is_plain = is_plain && (isalnum((unsigned char)*at) || strchr("%+,-./:=@_", *at));
    /* Plain quotes around a whole command would be read as enclosing its words. */
    if (is_alone && !is_plain)
        print_escaped(text, out);
    else
        print_word(text, is_plain, out);
}
