/* Whole reads and writes, and anonymous memory files. */
#include "base/io.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/scoped.h"

bool io_read_at(int fd, void *buffer, size_t size_bytes, uint64_t offset_bytes)
{
    for (size_t done = 0; done < size_bytes;) {
        ssize_t got =
            TEMP_FAILURE_RETRY(pread(fd, (char *)buffer + done, size_bytes - done, (off_t)(offset_bytes + done)));
        if (got == 0)
            errno = ENODATA;
        if (got <= 0)
            return false;
        done += (size_t)got;
    }
    return true;
}

bool io_write_all(int fd, const void *data, size_t size_bytes)
{
    for (size_t done = 0; done < size_bytes;) {
        ssize_t put = TEMP_FAILURE_RETRY(write(fd, (const char *)data + done, size_bytes - done));
        if (put < 0)
            return false;
        done += (size_t)put;
    }
    return true;
}

ssize_t io_read_text(const char *path, char *buffer, size_t capacity_bytes)
{
    scoped_fd fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -1;
    size_t length = 0;
    while (length + 1 < capacity_bytes) {
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, buffer + length, capacity_bytes - 1 - length));
        if (got < 0)
            return -1;
        if (got == 0)
            break;
        length += (size_t)got;
    }
    buffer[length] = '\0';
    return (ssize_t)length;
}

bool io_size_is_allowed(uint64_t size_bytes)
{
    struct rlimit limit;
    bool is_allowed = size_bytes <= INT64_MAX && (getrlimit(RLIMIT_FSIZE, &limit) < 0 || size_bytes <= limit.rlim_cur);
    if (!is_allowed)
        errno = EFBIG;
    return is_allowed;
}

int io_memfd(const char *name, uint64_t size_bytes)
{
    if (!io_size_is_allowed(size_bytes))
        return -1;
    scoped_fd fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || ftruncate(fd, (off_t)size_bytes) < 0 || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) < 0)
        return -1;
    return fd_take(&fd);
}

int io_memfd_sealed(const char *name, const void *data, size_t size_bytes)
{
    scoped_fd fd = io_memfd(name, size_bytes);
    return fd >= 0 && io_write_all(fd, data, size_bytes) && io_seal(fd) ? fd_take(&fd) : -1;
}

bool io_seal(int fd)
{
    return fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SEAL) == 0;
}

bool io_memfd_is_sound(int fd, uint64_t size_bytes, bool immutable)
{
    int needed = F_SEAL_SHRINK | (immutable ? F_SEAL_WRITE : 0);
    int seals = fcntl(fd, F_GET_SEALS);
    struct stat status;
    if (seals < 0 || fstat(fd, &status) < 0)
        return false;
    errno = EBADMSG;
    return (seals & needed) == needed && (uint64_t)status.st_size >= size_bytes;
}
