/* Walks the members of large JSON objects. */
#include "format/members.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/size.h"
#include "base/text.h"
#include "format/unescape.h"

/* Bounds the tree that Jansson builds, when a shape has millions of dimensions, say. */
#define VALUE_MAX_BYTES MIB

/* Jansson 2.14 overruns the heap if its buffer for a token fails to grow. A string of this length fits the buffer as it
 * starts, and so does every key and dtype of the format. Jansson is given no longer one. */
#define STRING_MAX_BYTES 13

#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_."

static bool is_space(char byte)
{
    return byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t';
}

char cursor_peek(json_cursor *self)
{
    while (self->position < self->size_bytes && is_space(self->text[self->position]))
        self->position++;
    if (self->position == self->size_bytes)
        return '\0';
    return self->text[self->position];
}

static bool take_mark(json_cursor *self, char mark)
{
    bool found = cursor_peek(self) == mark;
    self->position += found;
    return found;
}

static rankrun_status expected(const json_cursor *self, const char *what)
{
    return error_set(RANKRUN_E_INVALID, "bad JSON at byte %zu: expected %s", self->position, what);
}

/* The cursor is past an opening quote. Finds the closing one. */
static rankrun_status find_string_end(const json_cursor *self, size_t *end)
{
    size_t at = self->position;
    while (at < self->size_bytes && self->text[at] != '"')
        at += self->text[at] == '\\' ? 2 : 1;
    *end = at;
    return at < self->size_bytes ? RANKRUN_OK : expected(self, "a string that ends");
}

/* Moves past the string. `decoded` has room for its bytes, and may be where they are. */
static rankrun_status decode_string(json_cursor *self, size_t end, char *decoded, size_t *length)
{
    ssize_t result = json_unescape(self->text + self->position, self->text + end, decoded);
    if (result < 0)
        return expected(self, "a string in UTF-8, with valid escapes and no bare control characters");
    self->position = end + 1;
    *length = (size_t)result;
    return RANKRUN_OK;
}

rankrun_status cursor_take_string(json_cursor *self, const char **text)
{
    size_t end, length;
    rankrun_status status = take_mark(self, '"') ? find_string_end(self, &end) : expected(self, "a string");
    if (status != RANKRUN_OK)
        return status;
    char *decoded = arena_allocate(self->strings, end - self->position + 1);
    status = decoded ? decode_string(self, end, decoded, &length) : error_no_memory();
    if (status == RANKRUN_OK)
        *text = strlen(decoded) == length ? decoded : NULL;
    return status;
}

/* A short string to stand for a decoded one. Keys stay as equal or as different as they were, and a value keeps its
 * start, which a message may show. */
static phrase abbreviate(const char *text, size_t length, bool is_key)
{
    size_t letters = size_min(strspn(text, NAME_CHARACTERS), length);
    uint64_t hash = 0xcbf29ce484222325U; /* FNV-1a */
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ (unsigned char)text[i]) * 0x100000001b3U;
    phrase brief;
    if (letters == length && length <= STRING_MAX_BYTES)
        snprintf(brief.text, sizeof brief.text, "%.*s", (int)length, text);
    else if (is_key)
        snprintf(brief.text, sizeof brief.text, "~%012" PRIx64, (hash ^ hash >> 48) & 0xffffffffffffU);
    else
        snprintf(brief.text, sizeof brief.text, "%.*s...", (int)size_min(letters, STRING_MAX_BYTES - 3), text);
    return brief;
}

/* Moves past a string inside a value. A long one is checked, and then overwritten with a short one and spaces. */
static rankrun_status pass_string(json_cursor *self)
{
    size_t start = self->position, end, length;
    rankrun_status status = find_string_end(self, &end);
    if (status != RANKRUN_OK || end - start <= STRING_MAX_BYTES) {
        self->position = end + 1;
        return status;
    }
    char *text = self->text + start;
    status = decode_string(self, end, text, &length);
    if (status != RANKRUN_OK)
        return status;
    phrase brief = abbreviate(text, length, cursor_peek(self) == ':');
    *stpcpy(memset(text, ' ', end + 1 - start), brief.text) = '"';
    return RANKRUN_OK;
}

/* Goes through the next value ahead of Jansson, for its strings and its size. It takes the syntax on trust. */
static rankrun_status prepare_value(json_cursor scan)
{
    const size_t start = scan.position;
    rankrun_status status = RANKRUN_OK;
    long depth = 0;
    do {
        char mark = scan.text[scan.position++];
        depth += (mark == '{' || mark == '[') - (mark == '}' || mark == ']');
        if (mark == '"')
            status = pass_string(&scan);
        if (status == RANKRUN_OK && scan.position - start > VALUE_MAX_BYTES)
            return error_set(RANKRUN_E_LIMIT, "its JSON is longer than the limit of %s",
                             text_bytes(VALUE_MAX_BYTES).text);
    } while (status == RANKRUN_OK && depth > 0 && scan.position < scan.size_bytes);
    return status;
}

rankrun_status cursor_take_value(json_cursor *self, json_t **value)
{
    *value = NULL;
    rankrun_status status = cursor_peek(self) ? prepare_value(*self) : expected(self, "a value");
    if (status != RANKRUN_OK)
        return status;
    const size_t flags = JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL;
    size_t left_bytes = size_min(self->size_bytes - self->position, VALUE_MAX_BYTES);
    json_error_t fault;
    errno = 0;
    *value = json_loadb(self->text + self->position, left_bytes, flags, &fault);

    /* When an allocation fails, Jansson reports a syntax error, or nothing. */
    if (errno == ENOMEM || (!*value && !fault.text[0])) {
        json_decref(*value);
        *value = NULL;
        return error_no_memory();
    }
    self->position += (size_t)fault.position;
    if (!*value)
        return error_set(RANKRUN_E_INVALID, "bad JSON at byte %zu: %s", self->position, text_quote(fault.text).text);
    return RANKRUN_OK;
}

rankrun_status cursor_skip_value(json_cursor *self)
{
    json_t *value;
    rankrun_status status = cursor_take_value(self, &value);
    json_decref(value);
    return status;
}

rankrun_status cursor_pass_value(json_cursor *self)
{
    rankrun_status status = RANKRUN_OK;
    long depth = 0;
    for (char mark; status == RANKRUN_OK && (mark = cursor_peek(self)); self->position++) {
        if (depth == 0 && (mark == ',' || mark == '}'))
            break;
        depth += (mark == '{' || mark == '[') - (mark == '}' || mark == ']');
        if (mark == '"') {
            self->position++;
            status = find_string_end(self, &self->position);
        }
    }
    return status;
}

static rankrun_status take_member(json_cursor *self, member_visitor *visit, void *context)
{
    const char *key = NULL;
    rankrun_status status = cursor_take_string(self, &key);
    if (status != RANKRUN_OK)
        return status;
    if (!key)
        return error_set(RANKRUN_E_INVALID, "the name that ends at byte %zu has a NUL in it; rename it",
                         self->position);
    return take_mark(self, ':') ? visit(self, key, context) : expected(self, "':'");
}

rankrun_status cursor_take_object(json_cursor *self, member_visitor *visit, void *context)
{
    if (!take_mark(self, '{'))
        return expected(self, "'{'");
    if (take_mark(self, '}'))
        return RANKRUN_OK;
    do {
        rankrun_status status = take_member(self, visit, context);
        if (status != RANKRUN_OK)
            return status;
    } while (take_mark(self, ','));
    return take_mark(self, '}') ? RANKRUN_OK : expected(self, "',' or '}'");
}

rankrun_status cursor_take_document(json_cursor *self, member_visitor *visit, void *context)
{
    rankrun_status status = cursor_take_object(self, visit, context);
    if (status != RANKRUN_OK)
        return status;
    cursor_peek(self);
    return self->position == self->size_bytes ? RANKRUN_OK : expected(self, "nothing after the last '}'");
}
