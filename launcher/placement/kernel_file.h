/* Reads values from the files under /proc and /sys, any of which may be missing. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "launcher_api/base.h"

/* Each call reads FOLDER/NAME. With a `key`, the value is what follows it on the first line that has it; with "", the
 * first line. A "^" before a key means that the line must start with it. False means that the file, the key or a value
 * of that kind is not there, and leaves the result alone. */

FILE *kernel_file_open(const char *folder, const char *name);
bool kernel_file_text(const char *folder, const char *name, const char *key, char *text, size_t capacity_bytes);

/* The unsigned number that the value starts with. It fails on "max" and "-1", which stand for no limit. */
bool kernel_file_number(const char *folder, const char *name, const char *key, uint64_t *number);

/* A path, returned by value so that it can stand in those calls' arguments. */
typedef struct {
    char text[PATH_MAX];
} kernel_path;

kernel_path kernel_path_format(const char *format, ...) PRINTF_LIKE(1, 2);
