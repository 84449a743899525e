/* Walks the members of large JSON objects. */
#include "format/members.h"

#include <string.h>

#include "base/error.h"
#include "base/size.h"
#include "base/text.h"
#include "format/unescape.h"

/* Bounds the tree that Jansson builds, when a shape has millions of dimensions, say. */
#define VALUE_MAX_BYTES MIB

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

rankrun_status cursor_take_value(json_cursor *self, json_t **value)
{
    const size_t flags = JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL;
    size_t left_bytes = self->size_bytes - self->position;
    json_error_t fault;
    errno = 0;
    *value = json_loadb(self->text + self->position, size_min(left_bytes, VALUE_MAX_BYTES), flags, &fault);

    /* When an allocation fails, Jansson reports a syntax error, or nothing. */
    if (errno == ENOMEM || (!*value && !fault.text[0])) {
        json_decref(*value);
        *value = NULL;
        return error_no_memory();
    }
    if (!*value && left_bytes > VALUE_MAX_BYTES && (size_t)fault.position >= VALUE_MAX_BYTES)
        return error_set(RANKRUN_E_LIMIT, "its JSON is longer than the limit of %s", text_bytes(VALUE_MAX_BYTES).text);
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

rankrun_status cursor_take_string(json_cursor *self, const char **text)
{
    if (!take_mark(self, '"'))
        return expected(self, "a string");
    size_t end = self->position;
    while (end < self->size_bytes && self->text[end] != '"')
        end += self->text[end] == '\\' ? 2 : 1;
    if (end >= self->size_bytes)
        return expected(self, "a string that ends");

    char *decoded = pool_take(self->strings, end - self->position + 1);
    if (!decoded)
        return error_no_memory();
    ssize_t length = json_unescape(self->text + self->position, self->text + end, decoded);
    if (length < 0)
        return expected(self, "a string in UTF-8, with valid escapes and no bare control characters");
    self->position = end + 1;
    *text = strlen(decoded) == (size_t)length ? decoded : NULL;
    return RANKRUN_OK;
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
