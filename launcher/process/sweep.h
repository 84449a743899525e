/* Ends a subreaper's descendants. It signals only its own unreaped children, whose ids cannot have been reused; their
 * children then become its own, and the next sweep finds those. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

typedef enum {
    SWEEP_KILL,
    SWEEP_AWAIT, /* it is ending by itself */
    SWEEP_KEEP
} sweep_verdict;

typedef sweep_verdict sweep_judge(pid_t pid, void *context);

/* Returns how many children were killed or are awaited. Reap, then sweep again, until that is 0. */
size_t sweep_children(sweep_judge *judge, void *context);

/* Calls `visit` for each child of any process, if the kernel lists them. */
void sweep_list_children(pid_t parent, void (*visit)(pid_t pid, void *context), void *context);

/* Whether a process handles or blocks the signal, and so will do some work when it comes. */
bool sweep_expects_signal(pid_t pid, int signal_number);
