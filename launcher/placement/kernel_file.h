/* Reads values from the files under /proc and /sys, any of which may be missing. */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "base/error.h"
#include "placement/mask.h"

/* Each call reads FOLDER/NAME. With a `key`, the value is what follows it on the first line that has it; with "", the
 * first line. False means that the file, the key or a value of that kind is not there, and leaves the result alone. */

FILE *kernel_file_open(const char *folder, const char *name);
bool kernel_file_text(const char *folder, const char *name, const char *key, char *text, size_t capacity_bytes);

/* A number that is not negative. "max" and "-1", which stand for no limit, are not numbers. */
bool kernel_file_number(const char *folder, const char *name, const char *key, uint64_t *number);
bool kernel_file_mask(const char *folder, const char *name, const char *key, id_mask *mask);

/* A path, returned by value so that it can stand in those calls' arguments. */
typedef struct {
    char text[PATH_MAX];
} kernel_path;

kernel_path kernel_path_format(const char *format, ...) PRINTF_LIKE(1, 2);
