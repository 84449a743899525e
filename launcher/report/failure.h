/* The short report that says why an attempt failed. */
#pragma once

#include "report/outcome.h"

typedef struct {
    char text[1024];
} failure_summary;

/* "rank 2 (pid 4711) exited with status 3". Some rank must have failed. */
failure_summary failure_summarise(const attempt_outcome *outcome);

void failure_say(const attempt_outcome *outcome);

/* Says the stack at a fatal signal, the exception and the last lines of stderr, and the fix if they show a well-known
 * cause. */
void failure_say_last_words(const attempt_outcome *outcome);

phrase failure_host_name(void);
