/* Counts the threads of a process that its forked children would lack and may need. */
#pragma once

#include <sys/types.h>

/* At least 1. Call it after a fork, because libraries that are ready for one stop their threads then. */
int threads_count(pid_t pid);

/* Leaves the calling thread out of that count, by renaming it. */
void threads_mark_dispensable(void);
