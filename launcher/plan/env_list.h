/* A list of environment variables. It is built from weakest to strongest, and then settled: sorted, with only
 * the last change to each name left. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "rankrun.h"

/* Start from {0}. Once it is settled, `entries` is NAME=VALUE strings in order of name, ending in NULL. */
typedef struct {
    char **entries;
    size_t count;
    size_t capacity;
    bool out_of_memory; /* a change was lost, which env_list_settle() reports */
} env_list;

/* Each copies its arguments, and beats every earlier change to that name. A NULL value removes the variable. */
void env_list_set(env_list *self, const char *name, const char *value);
void env_list_set_number(env_list *self, const char *name, long value);
void env_list_set_all(env_list *self, char *const *envp);

/* Leaves the last change to each name. A settled list may be changed and settled again. */
rankrun_status env_list_settle(env_list *self);

/* In a settled list: the value, or NULL. */
const char *env_list_get(const env_list *self, const char *name);

/* An envp for exec from two settled lists, where `over` wins. It borrows their strings, so free() only the array. */
rankrun_status env_list_merge(const env_list *under, const env_list *over, char ***envp);

void env_list_free(env_list *self);
