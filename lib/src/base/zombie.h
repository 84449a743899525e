/* Reads how a child ended, and leaves it unreaped. While it is, its id cannot be reused, so its process group can still
 * be signalled with no risk of hitting another's. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

typedef struct {
    int wait_status;
    uint64_t peak_memory_bytes;
} zombie;

/* Returns false if `pid` is still running, or is no child of this process. */
bool zombie_inspect(pid_t pid, zombie *result);
