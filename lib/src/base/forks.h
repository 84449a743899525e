/* Keeps the library sound when any thread of the process forks, at any moment. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The lock on the library's process-wide state. fork() takes it too, so a child never sees that state half changed.
 * It is not recursive; hold it briefly, and never while waiting for another process. */
void process_lock(void);
void process_unlock(void);

/* For a signal handler, whose own thread may hold the lock: it gives up after a moment, and returns false. */
bool process_lock_briefly(void);

/* Changes in each forked child, and is cheaper than getpid(). What records it can tell later that it was inherited. */
uint32_t process_generation(void);
