/* Makes a JSON string from a name or a path, which unlike JSON need not be UTF-8. */
#pragma once

#include <jansson.h>

/* Each byte that is not UTF-8 becomes U+FFFD. NULL if memory runs out. */
json_t *json_text(const char *text);
