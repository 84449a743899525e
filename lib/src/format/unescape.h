/* Decodes a JSON string, since Jansson cannot be given long ones (see members.c). */
#pragma once

#include <sys/types.h>

/* `from` follows the opening quote, and `end` is at the closing one. `to` has room for as many bytes, may be
 * `from`, and gets no final NUL. Returns the length, or -1 for a bad escape, a bare control character or bytes that are
 * not UTF-8. */
ssize_t json_unescape(const char *from, const char *end, char *to);
