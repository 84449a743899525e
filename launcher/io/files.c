/* Creates the launcher's output files, and checks on them. */
#include "io/files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    CREATE_TRIES = 4 /* a rank may remove the new folders before the file is in them */
};

bool file_create_parents(const char *path)
{
    char copy[PATH_MAX];
    errno = ENAMETOOLONG;
    if (!memccpy(copy, path, '\0', sizeof copy))
        return false;
    for (char *slash = strchr(copy + (copy[0] == '/'), '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(copy, 0777) < 0 && errno != EEXIST)
            return false;
        *slash = '/';
    }
    return true;
}

int file_create(const char *path, int flags)
{
    for (int tries = 1;; tries++) {
        int fd = open(path, flags | O_CREAT | O_CLOEXEC | O_NOCTTY, 0666);
        if (fd >= 0 || errno != ENOENT || tries == CREATE_TRIES)
            return fd;
        if (!file_create_parents(path) && errno != ENOENT)
            return -1;
    }
}

bool file_is_at(int fd, const char *path)
{
    struct stat opened, named;
    return fstat(fd, &opened) == 0 && stat(path, &named) == 0 && opened.st_dev == named.st_dev &&
           opened.st_ino == named.st_ino;
}

bool file_confirm_writes(int fd)
{
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0); /* the kernel flushes at each close, not only the last */
    return copy < 0 || close(copy) == 0 || errno == EINTR;
}
