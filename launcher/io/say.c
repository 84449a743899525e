/* The launcher's own messages. */
#include "io/say.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "launcher_api/base.h"

enum {
    MESSAGE_BYTES = 8192,
    MOST_LOSSES = 8
};

static say_level shown = SAY_NOTICE;
static void (*redirected)(void *context, const char *text, size_t size_bytes);
static void *redirected_context;
static char losses[MOST_LOSSES][SAY_LOSS_BYTES];
static size_t loss_count;

void say_keep_loss(const char *text)
{
    for (size_t i = 0; i < loss_count; i++) {
        if (strcmp(losses[i], text) == 0)
            return;
    }
    if (loss_count < MOST_LOSSES)
        snprintf(losses[loss_count++], SAY_LOSS_BYTES, "%s", text);
}

const char *say_loss_at(size_t index)
{
    return index < loss_count ? losses[index] : NULL;
}

static void write_to_stderr(const char *text, size_t size_bytes)
{
    if (io_write_all(STDERR_FILENO, text, size_bytes) || errno == EPIPE || errno == ECONNRESET)
        return;
    char loss[SAY_LOSS_BYTES];
    snprintf(loss, sizeof loss, "cannot write to stderr: %s", strerror(errno));
    say_keep_loss(loss);
}

void say_set_level(say_level most)
{
    shown = most;
}

void say_redirect(void (*write)(void *context, const char *text, size_t size_bytes), void *context)
{
    redirected = write;
    redirected_context = context;
}

static void write_lines(const char *text, size_t size_bytes)
{
    if (redirected)
        redirected(redirected_context, text, size_bytes);
    else
        write_to_stderr(text, size_bytes);
}

static void say_line(const char *text, size_t size_bytes)
{
    char line[sizeof SAY_PREFIX + MESSAGE_BYTES];
    char *end = mempcpy(stpcpy(line, SAY_PREFIX), text, size_bytes);
    *end++ = '\n';
    write_lines(line, (size_t)(end - line));
}

void say_verbatim(const char *lines)
{
    write_lines(lines, strlen(lines));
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

void say_loss(const char *format, ...)
{
    char text[SAY_LOSS_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    say_keep_loss(text);
    say(SAY_ERROR, "%s", text);
}
