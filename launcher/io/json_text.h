/* The launcher's few additions to Jansson. Each that makes a value returns NULL if memory runs out. */
#pragma once

#include <jansson.h>
#include <time.h>

#include "launcher_api/base.h"

/* A string from a name or a path, which unlike JSON need not be UTF-8. Each byte that is not becomes U+FFFD. */
json_t *json_text(const char *text);

/* The same, but null for NULL or "". */
json_t *json_text_or_null(const char *text);

json_t *json_seconds(int64_t duration_ns);

/* "2030-01-31T12:00:00Z" */
json_t *json_utc_time(time_t when);

/* A list of a command's words, which end in NULL; and the start of such a list, joined by spaces. */
json_t *json_words(char *const *words);
phrase json_words_text(const json_t *words);

/* Returns `object` with the members of `more`, and takes both references. Either may be NULL, which is the result then.
 */
json_t *json_merge(json_t *object, json_t *more);

/* The same for a list and one more value at its end. */
json_t *json_append(json_t *list, json_t *value);

/* The string or the integer under that key; "" or 0 if there is none. */
const char *json_text_at(const json_t *object, const char *key);
json_int_t json_integer_at(const json_t *object, const char *key);

/* The text, for free(). It ends in a newline, and has no NUL. `value` may be NULL, which is the result then. */
char *json_dump_line(const json_t *value, size_t *size_bytes);
