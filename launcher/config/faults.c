/* Collects what is wrong with a job's input. */
#include "config/faults.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/say.h"

phrase origin_text(origin where)
{
    phrase result = {""};
    if (!origin_given(where))
        return result;
    /* Editors follow a bare FILE:LINE, so a name keeps its quotes only if it needs escapes. */
    phrase quoted = text_quote(where.name);
    const char *name = strlen(quoted.text) == strlen(where.name) + 2 ? where.name : quoted.text;
    int room = (int)(sizeof result.text - sizeof ":-2147483648");
    if (where.line > 0)
        snprintf(result.text, sizeof result.text, "%.*s:%d", room, name, where.line);
    else
        snprintf(result.text, sizeof result.text, "%.*s", room, name);
    return result;
}

void faults_add(faults *list, origin where, const char *format, ...)
{
    char message[FAULT_BYTES];
    int used = origin_given(where) ? snprintf(message, sizeof message, "%s: ", origin_text(where).text) : 0;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + used, sizeof message - (size_t)used, format, arguments);
    va_end(arguments);

    for (size_t i = 0; i < list->count && i < FAULTS_KEPT; i++) {
        if (strcmp(list->messages[i], message) == 0)
            return;
    }
    if (list->count < FAULTS_KEPT)
        memcpy(list->messages[list->count], message, strlen(message) + 1);
    list->count++;
}

void faults_say(const faults *list)
{
    for (size_t i = 0; i < list->count && i < FAULTS_KEPT; i++)
        say(SAY_ERROR, "%s", list->messages[i]);
    if (list->count > FAULTS_KEPT)
        say(SAY_ERROR, "and %zu more; mend these and run again to see them", list->count - FAULTS_KEPT);
}

phrase faults_suggestion(const spelling *search)
{
    phrase result = {""};
    if (search->best)
        snprintf(result.text, sizeof result.text, "; did you mean %.380s?", text_quote(search->best).text);
    return result;
}
