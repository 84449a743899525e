/* Looks up variables in an environment that is passed as a list. */
#include "config/environment.h"

#include <string.h>

const char *environment_find(char *const *envp, const char *name)
{
    size_t length = strlen(name);
    for (; envp && *envp; envp++) {
        if (strncmp(*envp, name, length) == 0 && (*envp)[length] == '=')
            return *envp + length + 1;
    }
    return NULL;
}

const char *environment_get(char *const *envp, const char *name)
{
    const char *value = environment_find(envp, name);
    return value && *value ? value : NULL;
}

size_t environment_name_bytes(const char *text)
{
    return strspn(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
}
