/* The launcher's end of lib/python/_rankrun_startup/stacks.py.
 *
 * Each Python of a job holds a stack pipe, under the number just below that of its crash log. A thread that gets
 * STACK_SIGNAL writes its stack there. Both close on exec, so a process that holds them has the handler.
 *
 * At a fatal signal, faulthandler writes to the crash log instead: a sparse memfd with a slot for each pid. A rank's
 * program takes its session leader's. */
#pragma once

#include <stdio.h>
#include <sys/types.h>

#include "launcher_api/ipc.h"
#include "output/buffer.h"

#define CRASH_LOG_VARIABLE "RANKRUN_CRASH_LOG"
#define CRASH_LOG_NAME "rankrun-crashes"

typedef struct {
    int number; /* its descriptor in that process, or -1 if it has none */
    ino_t inode;
} stack_pipe;

stack_pipe stack_pipe_find(pid_t pid);

/* Empties the pipe into `dump`. Returns false if the process no longer has it. */
bool stack_pipe_read(pid_t pid, stack_pipe pipe, buffer *dump);

/* Prints the frames of one thread's dump as a traceback has them, the innermost last, and safe for a terminal. */
void python_stack_print(const char *dump, size_t size_bytes, FILE *out);

/* Whether the thread of that dump is waiting for another thread. */
bool python_stack_awaits_thread(const char *dump, size_t size_bytes);

/* The frames of the crash in that slot, as python_stack_print() has them, for free(); or NULL. */
char *crash_log_find(int log_fd, pid_t pid);
