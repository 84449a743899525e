/* Expands a path from the environment as Python programs do. wordexp() differs: it splits words, matches wildcards and
 * drops unset variables. */
#include "format/expand.h"

#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define VARIABLE_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

/* Puts `value` in place of the bytes from `start` to `end`. */
static rankrun_status replace_span(file_path *path, size_t start, size_t end, const char *value)
{
    const file_path old = *path;
    return path_format(path, "%.*s%s%s", (int)start, old.text, value, old.text + end);
}

static rankrun_status expand_home(file_path *path)
{
    size_t end = strcspn(path->text, "/");
    char user[PATH_MAX], strings[4096];
    snprintf(user, sizeof user, "%.*s", (int)end - 1, path->text + 1);
    const char *home = user[0] ? NULL : getenv("HOME");
    struct passwd account, *known = NULL;
    if (user[0])
        getpwnam_r(user, &account, strings, sizeof strings, &known);
    else if (!home)
        getpwuid_r(getuid(), &account, strings, sizeof strings, &known);
    if (known)
        home = known->pw_dir;
    return home ? replace_span(path, 0, end, home) : RANKRUN_OK;
}

static rankrun_status expand_variables(file_path *path)
{
    rankrun_status status = RANKRUN_OK;
    size_t position = 0;
    for (const char *dollar; status == RANKRUN_OK && (dollar = strchr(path->text + position, '$'));) {
        bool has_braces = dollar[1] == '{' && strchr(dollar, '}');
        const char *name_start = dollar + 1 + has_braces;
        size_t name_bytes = has_braces ? strcspn(name_start, "}") : strspn(name_start, VARIABLE_CHARACTERS);
        char name[PATH_MAX];
        snprintf(name, sizeof name, "%.*s", (int)name_bytes, name_start);
        const char *value = getenv(name);
        size_t start = (size_t)(dollar - path->text), end = (size_t)(name_start - path->text) + name_bytes + has_braces;
        position = value ? start + strlen(value) : end;
        if (value)
            status = replace_span(path, start, end, value);
    }
    return status;
}

rankrun_status path_expand(file_path *path)
{
    rankrun_status status = path->text[0] == '~' ? expand_home(path) : RANKRUN_OK;
    return status == RANKRUN_OK ? expand_variables(path) : status;
}
