/* Reads values from the files under /proc and /sys. */
#include "placement/kernel_file.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

kernel_path kernel_path_format(const char *format, ...)
{
    kernel_path path;
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path.text, sizeof path.text, format, arguments);
    va_end(arguments);
    /* A truncated path could name another file, so return one that cannot be opened, whatever is appended to it. */
    if (length < 0 || (size_t)length >= sizeof path.text)
        return (kernel_path){"/dev/null/"};
    return path;
}

FILE *kernel_file_open(const char *folder, const char *name)
{
    return fopen(kernel_path_format("%s/%s", folder, name).text, "re");
}

bool kernel_file_text(const char *folder, const char *name, const char *key, char *text, size_t capacity_bytes)
{
    FILE *file = kernel_file_open(folder, name);
    if (!file)
        return false;
    char line[PATH_MAX];
    const char *value = NULL;
    bool is_anchored = *key == '^';
    key += is_anchored;
    while (!value && fgets(line, sizeof line, file))
        value = is_anchored && strncmp(line, key, strlen(key)) != 0 ? NULL : strstr(line, key);
    fclose(file);
    if (!value)
        return false;
    value += strlen(key);
    value += strspn(value, " \t");
    snprintf(text, capacity_bytes, "%.*s", (int)strcspn(value, "\n"), value);
    return true;
}

bool kernel_file_number(const char *folder, const char *name, const char *key, uint64_t *number)
{
    char text[32];
    if (!kernel_file_text(folder, name, key, text, sizeof text) || !isdigit((unsigned char)text[0]))
        return false;
    *number = strtoull(text, NULL, 10);
    return true;
}
