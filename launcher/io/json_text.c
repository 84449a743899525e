/* Puts text from outside into JSON. */
#include "io/json_text.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

json_t *json_text(const char *text)
{
    static const char replacement[] = "\xef\xbf\xbd";
    char *sound = malloc(strlen(text) * strlen(replacement) + 1), *next = sound;
    if (!sound)
        return NULL;
    while (*text) {
        size_t length = text_character_bytes(text);
        next = length > 0 ? mempcpy(next, text, length) : stpcpy(next, replacement);
        text += length > 0 ? length : 1;
    }
    json_t *result = json_stringn(sound, (size_t)(next - sound));
    free(sound);
    return result;
}
