/* Makes JSON values and texts. */
#include "io/json_text.h"

#include <stdio.h>
#include <string.h>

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

json_t *json_text_or_null(const char *text)
{
    return text && *text ? json_text(text) : json_null();
}

json_t *json_seconds(int64_t duration_ns)
{
    return json_real((double)duration_ns / 1e9);
}

json_t *json_utc_time(time_t when)
{
    struct tm parts;
    char text[32] = "";
    if (gmtime_r(&when, &parts))
        strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%SZ", &parts);
    return json_string(text);
}

json_t *json_words(char *const *words)
{
    json_t *list = json_array();
    for (; *words; words++)
        list = json_append(list, json_text(*words));
    return list;
}

phrase json_words_text(const json_t *words)
{
    phrase joined = {""};
    for (size_t i = 0; i < json_array_size(words); i++) {
        const char *word = json_string_value(json_array_get(words, i));
        size_t length = strlen(joined.text);
        snprintf(joined.text + length, sizeof joined.text - length, "%s%s", i > 0 ? " " : "", word ? word : "");
    }
    return joined;
}

json_t *json_merge(json_t *object, json_t *more)
{
    if (json_object_update(object, more) < 0)
        json_decref(memory_take(&object));
    json_decref(more);
    return object;
}

json_t *json_append(json_t *list, json_t *value)
{
    if (json_array_append_new(list, value) < 0)
        json_decref(memory_take(&list));
    return list;
}

const char *json_text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

json_int_t json_integer_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

/* json_dumps() is no use: if its buffer cannot grow while it writes a key, it goes on without that part. */
char *json_dump_line(const json_t *value, size_t *size_bytes)
{
    const size_t flags = JSON_INDENT(2) | JSON_REAL_PRECISION(9);
    size_t json_bytes = value ? json_dumpb(value, NULL, 0, flags) : 0;
    char *text = json_bytes > 0 ? malloc(json_bytes + 1) : NULL;
    if (!text || json_dumpb(value, text, json_bytes, flags) != json_bytes) {
        free(text);
        return NULL;
    }
    text[json_bytes] = '\n';
    *size_bytes = json_bytes + 1;
    return text;
}
