/* Collects what is wrong with a job's input. */
#include "config/faults.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "io/say.h"

phrase origin_text(origin where)
{
    phrase result = {""};
    if (!origin_given(where))
        return result;
    /* Editors can jump to an unquoted FILE:LINE, so a name keeps its quotes only if it needs escapes or is cut short.
     */
    result = text_quote(where.name);
    size_t length = strlen(where.name);
    if (strlen(result.text) == length + 2 && memcmp(result.text + 1, where.name, length) == 0)
        stpcpy(result.text, where.name);
    length = strlen(text_cut(result.text, sizeof result.text - sizeof ":2147483647"));
    if (where.line > 0)
        snprintf(result.text + length, sizeof result.text - length, ":%d", where.line);
    return result;
}

void faults_add(faults *list, origin where, const char *format, ...)
{
    char message[FAULT_BYTES + 1];
    int used = origin_given(where) ? snprintf(message, sizeof message, "%s: ", origin_text(where).text) : 0;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + used, sizeof message - (size_t)used, format, arguments);
    va_end(arguments);
    text_cut(message, FAULT_BYTES - 1);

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
    static const char question[] = "; did you mean ";
    phrase result = {""};
    if (search->best) {
        phrase best = text_quote(search->best);
        text_cut(best.text, sizeof result.text - sizeof question - strlen("?"));
        stpcpy(stpcpy(stpcpy(result.text, question), best.text), "?");
    }
    return result;
}
