/* Walks the members of large JSON objects, and hands Jansson one value at a time. As a single tree, a header would
 * take about twenty times its size. */
#pragma once

#include <jansson.h>

#include "base/arena.h"
#include "rankrun.h"

typedef struct {
    char *text; /* what has been taken may be overwritten */
    size_t size_bytes;
    size_t position;
    arena *strings; /* where keys and strings are put */
} json_cursor;

/* Called with the cursor at a member's value, which it must take. */
typedef rankrun_status member_visitor(json_cursor *cursor, const char *key, void *context);

/* The first byte of the next token, or 0 at the end. */
char cursor_peek(json_cursor *self);

/* Takes an object. Finding a repeated key is the visitor's job. */
rankrun_status cursor_take_object(json_cursor *self, member_visitor *visit, void *context);

/* As cursor_take_object(), for an object that only white space may follow. */
rankrun_status cursor_take_document(json_cursor *self, member_visitor *visit, void *context);

/* Takes a string of any length. One with a NUL in it gives NULL. */
rankrun_status cursor_take_string(json_cursor *self, const char **text);

/* Takes any value of modest size. Strings in it that are longer than the format's own keys and dtypes are cut short.
 * The caller frees it with json_decref(). */
rankrun_status cursor_take_value(json_cursor *self, json_t **value);
rankrun_status cursor_skip_value(json_cursor *self);

/* Moves past a member's value of any size, and takes its syntax on trust: Python also writes NaN and Infinity. */
rankrun_status cursor_pass_value(json_cursor *self);
