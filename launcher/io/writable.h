/* Checks that files can be created in a folder, and leaves nothing in it. */
#pragma once

#include <stdbool.h>

/* Each returns false with errno set. */
bool writable_folder(const char *folder);

/* The folder that `path` is in. */
bool writable_parent(const char *path);

/* `path` if it exists, and otherwise its nearest ancestor that does. */
bool writable_ancestor(const char *path);
