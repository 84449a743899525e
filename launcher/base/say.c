/* The launcher's own messages. */
#include "base/say.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/io.h"

#define PREFIX "rankrun: "

enum {
    MESSAGE_BYTES = 8192
};

static say_level shown = SAY_NOTICE;
static void (*redirected)(void *context, const char *text, size_t size_bytes);
static void *redirected_context;

void say_set_level(say_level most)
{
    shown = most;
}

void say_redirect(void (*write)(void *context, const char *text, size_t size_bytes), void *context)
{
    redirected = write;
    redirected_context = context;
}

static void say_line(const char *text, size_t size_bytes)
{
    char line[sizeof PREFIX + MESSAGE_BYTES];
    char *end = mempcpy(stpcpy(line, PREFIX), text, size_bytes);
    *end++ = '\n';
    if (redirected)
        redirected(redirected_context, line, (size_t)(end - line));
    else
        io_write_all(STDERR_FILENO, line, (size_t)(end - line));
}

void say(say_level level, const char *format, ...)
{
    if (level > shown)
        return;
    char text[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    for (const char *line = text, *end = text; *end; line = end + 1) {
        end = strchrnul(line, '\n');
        say_line(line, (size_t)(end - line));
    }
}
