/* Replaces the macro in a rank's arguments. */
#include "base/argument.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char *argument_expand(const char *argument, int local_rank)
{
    char *expanded = malloc(strlen(argument) + 1); /* every int is shorter than the macro */
    if (!expanded)
        return NULL;
    char *out = expanded;
    for (const char *macro; (macro = strstr(argument, LOCAL_RANK_MACRO)); argument = macro + strlen(LOCAL_RANK_MACRO)) {
        out = mempcpy(out, argument, (size_t)(macro - argument));
        out += snprintf(out, sizeof LOCAL_RANK_MACRO, "%d", local_rank);
    }
    memcpy(out, argument, strlen(argument) + 1);
    return expanded;
}
