/* Starts the GPU owner: the process that allocates the GPU memory that ranks share, so that it outlives any of them. */
#pragma once

#include <sys/types.h>

#include "rankrun.h"

/* Start from {.allocator_fd = -1}. */
typedef struct {
    pid_t pid;        /* 0 if there is none. Whoever reaps it sets that */
    int allocator_fd; /* the socket that its clients ask on */
} gpu_owner;

/* Does nothing while `allocator_fd` is open. */
rankrun_status gpu_owner_start(gpu_owner *self);

/* In a helper process: has the owner make its GPU segments. The descriptor, and the variable that holds it, must last.
 */
void gpu_owner_use(int *allocator_fd);
