/* The launcher's own messages, which go to stderr as lines of "rankrun: ...". */
#pragma once

#include <stddef.h>

#include "launcher_api/base.h"

#define SAY_PREFIX "rankrun: "

typedef enum {
    SAY_ERROR = 0,  /* shown even with -q */
    SAY_NOTICE = 1, /* warnings, and events such as a restart; shown by default */
    SAY_DETAIL = 2  /* shown with -v */
} say_level;

enum {
    SAY_LOSS_BYTES = 640
};

void say_set_level(say_level most);

/* While a job runs, messages must not split the ranks' lines, so they go to `write` instead, as whole lines with their
 * newlines. NULL goes back to writing to stderr directly. */
void say_redirect(void (*write)(void *context, const char *text, size_t size_bytes), void *context);

/* The text has no final newline. Each of its lines gets the prefix. */
void say(say_level level, const char *format, ...) PRINTF_LIKE(2, 3);

/* Prints whole lines of an error message as they are, with no prefix and no limit. */
void say_verbatim(const char *lines);

/* Prints an error about output, a log or a report that could not be written (a "loss"), and records it for the exit
 * status and --report. */
void say_loss(const char *format, ...) PRINTF_LIKE(1, 2);

/* Records a loss without printing it, as when another process has printed it. */
void say_keep_loss(const char *text);

/* The recorded losses, from index 0, and then NULL. A failure of say() to write to stderr is one too. */
const char *say_loss_at(size_t index);
