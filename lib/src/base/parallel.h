/* Runs one task on several threads, which end when it is done. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "rankrun.h"

enum {
    PARALLEL_MAX_THREADS = 128
};

/* `thread_count`, but no more than the CPUs that this process may use, and at least 1. */
size_t parallel_limit_to_cpus(uint64_t thread_count);

/* Calls `work` on that many threads, of which the caller's is one, and waits for them. Fewer run if no more can be
 * started, so each call must take parts of the task until none is left. The program's signals never land on the new
 * threads. Returns the first failure, with its message. */
rankrun_status parallel_run(size_t thread_count, rankrun_status (*work)(void *context), void *context);
