/* Looks into an environment that is given as a list. */
#include "config/environment.h"

#include <string.h>

const char *environment_get(char *const *envp, const char *name)
{
    size_t length = strlen(name);
    for (; envp && *envp; envp++) {
        if (strncmp(*envp, name, length) == 0 && (*envp)[length] == '=')
            return (*envp)[length + 1] ? *envp + length + 1 : NULL;
    }
    return NULL;
}
