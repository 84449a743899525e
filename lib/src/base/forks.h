/* Fork safety: a process-wide lock that fork() also takes, and a way to tell that a fork has happened. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The lock on the library's process-wide state. fork() takes it too, so a child never sees that state half changed.
 * It is not recursive; hold it briefly, and never while waiting for another process. */
void process_lock(void);
void process_unlock(void);

/* For a signal handler, whose own thread may hold the lock: it gives up after a second, and returns false. */
bool process_lock_briefly(void);

/* A number that changes in each forked child. Store it with an object to tell later whether the object was inherited
 * through a fork. It is cheaper than getpid(). */
uint32_t process_generation(void);
