/* Builds paths in buffers of PATH_MAX bytes. A longer one is an error. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "base/error.h"

typedef struct {
    char text[PATH_MAX];
} file_path;

rankrun_status path_format(file_path *path, const char *format, ...) PRINTF_LIKE(2, 3);
rankrun_status path_join(file_path *path, const char *folder, const char *name);
bool path_is_folder(const char *path);
