/* Ends a subreaper's descendants. It signals only its own unreaped children, whose ids cannot have been reused; their
 * children then become its own, and the next sweep finds those. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#define SWEEP_WITHOUT_SUBREAPER "a process that leaves its rank's process group may outlive the job"

/* Makes this process the parent of its descendants once they are orphaned. Returns 0, or the errno with which a sandbox
 * refused. */
int sweep_become_subreaper(void);

typedef enum {
    SWEEP_KILL,
    SWEEP_AWAIT, /* it is ending by itself */
    SWEEP_KEEP
} sweep_verdict;

typedef sweep_verdict sweep_judge(pid_t pid, void *context);

/* Returns how many children were killed or are awaited. Reap, then sweep again, until that is 0. */
size_t sweep_children(sweep_judge *judge, void *context);
