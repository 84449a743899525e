/* The stacks of a job, as the JSON list that docs/hangs.md describes: one entry for all that have the same stack. */
#pragma once

#include <jansson.h>
#include <stdio.h>
#include <sys/types.h>

#include "launcher_api/base.h"

/* In the order in which they are listed. */
typedef enum {
    STACK_OF_RANK,
    STACK_OF_TEMPLATE,
    STACK_OF_THREAD,
    STACK_OF_CHILD
} stack_kind;

typedef struct {
    stack_kind kind;
    int rank; /* -1 for the template, and for its threads and children */
    pid_t pid;
    char *text; /* whole lines */
} stack_sample;

/* It sorts the samples. NULL if memory runs out. */
json_t *stacks_group(stack_sample *samples, size_t count);

/* The list may have come from another process, and need not be well formed. */
void stacks_print(const json_t *stacks, FILE *out);

/* The same, as an error message of the launcher's. */
void stacks_say(const json_t *stacks);
