/* Steps through the members of a JSON object, and has Jansson parse one value at a time. Jansson alone can only build
 * the whole tree, which for a model's header takes about twenty times the size of the text. */
#pragma once

#include <jansson.h>

#include "base/arena.h"
#include "rankrun.h"

/* Some editors start a file with this. */
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* A place in a JSON text. Start from {.strings = ...}. */
typedef struct {
    arena *strings; /* where the keys and strings that are taken are put */
    char *text;     /* followed by a NUL */
    size_t size_bytes;
    size_t position;
    arena memory; /* holds `text` */
} json_cursor;

/* Called with the cursor at a member's value, which it must take or skip. */
typedef rankrun_status member_visitor(json_cursor *cursor, const char *key, void *context);

/* Reads the text from a range of a file. At the start of a file, a byte order mark is skipped. */
rankrun_status cursor_open(json_cursor *self, int fd, uint64_t offset_bytes, size_t size_bytes);
void cursor_close(json_cursor *self);

/* The first byte of the next token, or 0 at the end. */
char cursor_peek(json_cursor *self);

/* Calls `visit` for each member of an object. It is up to the visitor to notice a repeated key. */
rankrun_status cursor_take_object(json_cursor *self, member_visitor *visit, void *context);

/* As cursor_take_object(), for an object that only white space may follow. */
rankrun_status cursor_take_document(json_cursor *self, member_visitor *visit, void *context);

/* Takes a string of any length. One with a NUL in it gives NULL. */
rankrun_status cursor_take_string(json_cursor *self, const char **text);

/* Takes any value of up to 1 MiB. The caller frees it with json_decref(). */
rankrun_status cursor_take_value(json_cursor *self, json_t **value);

/* As cursor_take_value(), but drops the value. */
rankrun_status cursor_skip_value(json_cursor *self);

/* Skips a member's value of any size without parsing it. Python writes NaN and Infinity, which Jansson refuses. */
rankrun_status cursor_skip_unchecked(json_cursor *self);
