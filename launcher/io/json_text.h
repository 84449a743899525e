/* Puts text from outside into JSON, which is UTF-8 though a name or a path need not be. */
#pragma once

#include <jansson.h>

/* Each byte that is not UTF-8 becomes U+FFFD. NULL if memory runs out. */
json_t *json_text(const char *text);
