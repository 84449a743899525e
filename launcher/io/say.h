/* The launcher's own messages, which go to stderr as lines of "rankrun: ...". */
#pragma once

#include <stddef.h>

#include "base/error.h"

typedef enum {
    SAY_ERROR = 0,  /* shown even with -q */
    SAY_NOTICE = 1, /* warnings, and news such as a restart; shown by default */
    SAY_DETAIL = 2  /* shown with -v */
} say_level;

enum {
    SAY_LOSS_BYTES = 640
};

void say_set_level(say_level most);

/* While a job runs, messages take their turn with the ranks' output: `write` gets each one, whole lines with their
 * newlines. NULL goes back to writing to stderr directly. */
void say_redirect(void (*write)(void *context, const char *text, size_t size_bytes), void *context);

/* The text has no final newline. Each of its lines gets the prefix. */
void say(say_level level, const char *format, ...) PRINTF_LIKE(2, 3);

/* Says that something that the launcher had to write is lost, and keeps that for the exit status and --report. */
void say_loss(const char *format, ...) PRINTF_LIKE(1, 2);

/* Keeps a loss that another process has said. */
void say_keep_loss(const char *text);

/* The losses so far, from index 0, and then NULL. A message that say() itself could not write is one. */
const char *say_loss_at(size_t index);
