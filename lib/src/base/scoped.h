/* Variables that free what they hold when they go out of scope. */
#pragma once

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Calls release(&variable) at the end of the scope. */
#define scoped(release) __attribute__((cleanup(release), unused))
#define scoped_fd scoped(fd_close) int
#define scoped_free scoped(memory_free)

/* Closes *fd unless it is -1, sets it to -1, and leaves errno alone. */
static inline void fd_close(int *fd)
{
    if (*fd >= 0) {
        int saved = errno;
        close(*fd);
        errno = saved;
    }
    *fd = -1;
}

/* Moves a descriptor out of the variable that owned it. */
static inline int fd_take(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

static inline void memory_free(void *pointer_address)
{
    free(*(void **)pointer_address);
}

/* Moves a pointer out of the variable that owned it. */
static inline void *memory_take(void *pointer_address)
{
    void *taken = *(void **)pointer_address;
    *(void **)pointer_address = NULL;
    return taken;
}
