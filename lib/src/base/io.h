/* Whole reads and writes, and anonymous memory files. Each call returns -1 or false with errno set. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* A file that ends early sets errno to ENODATA. */
bool io_read_at(int fd, void *buffer, size_t size_bytes, uint64_t offset_bytes);
bool io_write_all(int fd, const void *data, size_t size_bytes);

/* Reads the start of a small file, such as one under /proc, and ends it with a NUL. Returns its length. */
ssize_t io_read_text(const char *path, char *buffer, size_t capacity_bytes);

/* Whether RLIMIT_FSIZE allows a file of that size. A write past it would kill the process with SIGXFSZ. */
bool io_size_is_allowed(uint64_t size_bytes);

/* A memfd of zeros whose size is sealed. Past RLIMIT_FSIZE it fails with EFBIG, and raises no signal. */
int io_memfd(const char *name, uint64_t size_bytes);

/* A memfd that holds `data` and can never change. */
int io_memfd_sealed(const char *name, const void *data, size_t size_bytes);

/* Forbids every later write. No writable shared mapping may be left. */
bool io_seal(int fd);

/* Whether a descriptor from another process is a memfd of at least that size, which cannot shrink under a mapping
 * and, if `immutable`, cannot be written. */
bool io_memfd_is_sound(int fd, uint64_t size_bytes, bool immutable);
