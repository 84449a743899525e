/* Finds out whether a folder takes new entries, and leaves none in it. */
#pragma once

#include <stdbool.h>

/* Each returns false with errno set. */
bool writable_folder(const char *folder);

/* The folder that `path` is in. */
bool writable_parent(const char *path);

/* `path` if it exists, and otherwise the last folder on the way to it that does. */
bool writable_ancestor(const char *path);
