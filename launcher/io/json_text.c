/* Makes a JSON string from bytes that need not be UTF-8. */
#include "io/json_text.h"

#include <stdlib.h>
#include <string.h>

#include "launcher_api/base.h"

json_t *json_text(const char *text)
{
    static const char replacement[] = "\xef\xbf\xbd";
    char *utf8 = malloc(strlen(text) * strlen(replacement) + 1), *next = utf8;
    if (!utf8)
        return NULL;
    while (*text) {
        size_t length = text_character_bytes(text);
        next = length > 0 ? mempcpy(next, text, length) : stpcpy(next, replacement);
        text += length > 0 ? length : 1;
    }
    json_t *result = json_stringn(utf8, (size_t)(next - utf8));
    free(utf8);
    return result;
}
