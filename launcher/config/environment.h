/* Looks up variables in an environment that is passed as a list, so that tests need not set the process's own. */
#pragma once

#include <stddef.h>

/* A variable's value; NULL if it is unset or `envp` is NULL. */
const char *environment_find(char *const *envp, const char *name);

/* The same, but an empty variable counts as unset. */
const char *environment_get(char *const *envp, const char *name);

/* How many bytes at the start of `text` look like a variable's name: capitals, digits and "_". */
size_t environment_name_bytes(const char *text);
