/* Steps through the members of a JSON object, and finds where each value ends. */
#include "format/json_cursor.h"

#include <string.h>

#include "base/error.h"
#include "base/io.h"
#include "base/size.h"
#include "base/text.h"
#include "format/json_load.h"

/* Bounds the tree that Jansson builds, when a shape has millions of dimensions, say. */
#define VALUE_MAX_BYTES MIB

rankrun_status cursor_open(json_cursor *self, int fd, uint64_t offset_bytes, size_t size_bytes)
{
    char *text = arena_allocate(&self->memory, size_bytes + 1);
    if (!text)
        return error_no_memory();
    if (!io_read_at(fd, text, size_bytes, offset_bytes))
        return error_system("cannot read %s", offset_bytes > 0 ? "its header" : "it");
    self->text = text;
    self->size_bytes = size_bytes;
    self->position = offset_bytes == 0 && strncmp(text, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0;
    return RANKRUN_OK;
}

void cursor_close(json_cursor *self)
{
    arena_free(&self->memory);
}

static bool is_space(char byte)
{
    return byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t';
}

char cursor_peek(json_cursor *self)
{
    while (is_space(self->text[self->position]))
        self->position++;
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

/* Moves from a string's opening quote to just past its closing one. */
static rankrun_status skip_string(json_cursor *self)
{
    size_t at = ++self->position;
    while (at < self->size_bytes && self->text[at] != '"')
        at += self->text[at] == '\\' ? 2 : 1;
    if (at >= self->size_bytes)
        return expected(self, "a string that ends");
    self->position = at + 1;
    return RANKRUN_OK;
}

/* Checks the characters of the string from `start` up to the cursor. Its escapes are left for Jansson. */
static rankrun_status check_string(json_cursor *self, size_t start)
{
    for (size_t at = start, length; at < self->position; at += length) {
        unsigned char byte = (unsigned char)self->text[at];
        length = byte < 0x80 ? byte >= ' ' : text_character_bytes(self->text + at);
        if (length == 0) {
            self->position = start + 1;
            return expected(self, "a string in UTF-8, with no bare control characters");
        }
    }
    return RANKRUN_OK;
}

/* A fault in a long string is reported at its start, since Jansson's messages quote only short tokens. Jansson also
 * refuses a NUL in a key, but a long key inside a value is never read and may have one, so \u0000 becomes \uffff. */
static rankrun_status admit_long_string(json_cursor *self, size_t start)
{
    char *end = self->text + self->position;
    for (char *at = self->text + start; (at = memchr(at, '\\', (size_t)(end - at))); at += 2) {
        if (strncmp(at, "\\u0000", 6) == 0)
            memset(at + 2, 'f', 4);
    }
    return check_string(self, start);
}

/* Moves past one token, or from a bracket to the one that balances it. `is_checked` says that it will be parsed. */
static rankrun_status skip_tokens(json_cursor *self, bool is_checked, size_t *longest_token_bytes)
{
    rankrun_status status = RANKRUN_OK;
    long depth = 0;
    do {
        size_t start = self->position;
        char mark = self->text[start];
        if (mark == '\0')
            break;
        int nesting = (mark == '{' || mark == '[') - (mark == '}' || mark == ']');
        depth += nesting;
        if (nesting != 0 || mark == ',' || mark == ':' || is_space(mark)) {
            self->position++;
            continue;
        }
        if (mark == '"')
            status = skip_string(self);
        else
            self->position += strcspn(self->text + start, ",]}[{:\" \n\r\t");
        size_t length = self->position - start;
        *longest_token_bytes = size_max(*longest_token_bytes, length);
        if (is_checked && mark == '"' && length > JSON_SHORT_TOKEN_BYTES + 1)
            status = admit_long_string(self, start);
    } while (status == RANKRUN_OK && (is_checked ? depth > 0 : depth != 0));
    return status;
}

rankrun_status cursor_take_string(json_cursor *self, const char **text)
{
    bool is_string = cursor_peek(self) == '"';
    size_t start = self->position;
    rankrun_status status = is_string ? skip_string(self) : expected(self, "a string");
    if (status == RANKRUN_OK)
        status = check_string(self, start);
    if (status != RANKRUN_OK)
        return status;
    const char *contents = self->text + start + 1;
    size_t length = self->position - start - 2;

    /* Few names have escapes, and passing the rest through Jansson would slow a large header down. */
    json_auto_t *decoded = NULL;
    if (memchr(contents, '\\', length)) {
        status = json_load_value(self->text, &start, self->position, length + 2, &decoded);
        if (status != RANKRUN_OK)
            return status;
        contents = json_string_value(decoded);
        length = json_string_length(decoded);
    }
    const char *copy = arena_copy(self->strings, contents, length);
    if (!copy)
        return error_no_memory();
    *text = strlen(copy) == length ? copy : NULL;
    return RANKRUN_OK;
}

rankrun_status cursor_take_value(json_cursor *self, json_t **value)
{
    *value = NULL;
    char first = cursor_peek(self);
    size_t start = self->position, longest_token_bytes = 0;
    rankrun_status status = first ? skip_tokens(self, true, &longest_token_bytes) : expected(self, "a value");
    if (status != RANKRUN_OK)
        return status;
    if (self->position - start > VALUE_MAX_BYTES && strchr("{[\"", first))
        return error_set(RANKRUN_E_LIMIT, "its JSON is longer than the limit of %s", text_bytes(VALUE_MAX_BYTES).text);

    /* The start of an overlong number is enough for Jansson to say what is wrong with it. */
    size_t end = size_min(self->position, start + VALUE_MAX_BYTES);
    self->position = start;
    return json_load_value(self->text, &self->position, end, size_min(longest_token_bytes, end - start), value);
}

rankrun_status cursor_skip_value(json_cursor *self)
{
    json_auto_t *value = NULL;
    return cursor_take_value(self, &value);
}

rankrun_status cursor_skip_unchecked(json_cursor *self)
{
    rankrun_status status = RANKRUN_OK;
    for (char mark; status == RANKRUN_OK && (mark = cursor_peek(self)) && mark != ',' && mark != '}';)
        status = skip_tokens(self, false, &(size_t){0});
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
