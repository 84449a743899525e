/* Has Jansson parse one value, safely even if an allocation fails. */
#pragma once

#include <jansson.h>

#include "rankrun.h"

enum {
    JSON_SHORT_TOKEN_BYTES = 14 /* fits Jansson's first buffer for tokens, with a byte of look-ahead and a NUL */
};

/* Parses the value in `text` from byte `*position` up to `end`, and moves `*position` past it. No string, number or
 * word in it may be longer than `longest_token_bytes`, quotes included. A key may not repeat. An object or an
 * array may gain a first member of spaces, which the caller must ignore. */
rankrun_status json_load_value(const char *text, size_t *position, size_t end, size_t longest_token_bytes,
                               json_t **value);
