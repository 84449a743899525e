/* Replaces a file in one step: it has its old contents until all of the new ones are on disk. */
#pragma once

#include <limits.h>

#include "rankrun.h"

typedef struct {
    int fd; /* write the new contents here */
    int folder_fd;
    char name[NAME_MAX + 1];
    char temporary[48]; /* the new file's name in the folder; empty while it has none */
    char proc_path[32]; /* without privileges, linkat() can name an O_TMPFILE file only through /proc */
} replacement;

/* A link is followed, and stays a link. The new file gets the old one's permissions. Messages do not name the file.
 * Call replacement_close() afterwards, even if this fails. */
rankrun_status replacement_open(replacement *self, const char *path);

rankrun_status replacement_commit(replacement *self);

/* Without a commit, the new contents are dropped. */
void replacement_close(replacement *self);
