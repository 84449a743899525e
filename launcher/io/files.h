/* Creates the launcher's output files and checks on them, since a rank may remove their folders. Failures set errno. */
#pragma once

#include <stdbool.h>

/* Creates each missing folder that comes before a slash in `path`. */
bool file_create_parents(const char *path);

/* open() with O_CREAT and O_CLOEXEC, which also creates the folders on the way. */
int file_create(const char *path, int flags);

/* Whether `path` still names the file that is open. */
bool file_is_at(int fd, const char *path);

/* Whether the file system took what was written, as far as close() would tell: NFS reports a full disk only then. */
bool file_confirm_writes(int fd);
