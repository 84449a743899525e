/* Works out what execvp() would do with a program, without running it. */
#pragma once

#include <limits.h>
#include <stdbool.h>

typedef struct {
    int exec_errno; /* with which it would surely fail, or 0 */
    bool is_script; /* it would run, and starts with #! */
} exec_forecast;

exec_forecast executable_forecast(char *const *argv, char *const *envp);

/* The folders that execvp() searches in that environment. */
const char *executable_folders(char *const *envp);

/* Writes the next place to look for `program`, and moves `*folders` on. Returns false when there are no more. */
bool executable_next_place(const char **folders, const char *program, char path[PATH_MAX]);
