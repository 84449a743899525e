/* Lets the driver keep a rank alive while it measures memory. */
#ifndef BENCH_HOLD_H
#define BENCH_HOLD_H

#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>

/* Writes out what was printed. Then, if BENCH_HOLD names a file, waits until the driver unlocks it. */
static inline bool hold_if_asked(void)
{
    const char *path = getenv("BENCH_HOLD");
    if (fflush(stdout) != 0)
        return false;
    return !path || flock(open(path, O_RDONLY | O_CLOEXEC), LOCK_SH) == 0;
}

#endif
