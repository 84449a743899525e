/* A list of environment variables. A change is only appended, so that building a long list costs one sort. */
#include "plan/env_list.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "launcher_api/base.h"

static bool make_room(env_list *self)
{
    if (self->count < self->capacity)
        return true;
    size_t capacity = self->capacity * 2 + 16;
    char **entries = reallocarray(self->entries, capacity, sizeof(char *));
    if (!entries)
        return false;
    self->entries = entries;
    self->capacity = capacity;
    return true;
}

/* Takes `entry`, which is NAME=VALUE, or NAME alone for a removal. */
static void append(env_list *self, char *entry)
{
    if (entry && make_room(self)) {
        self->entries[self->count++] = entry;
        return;
    }
    free(entry);
    self->out_of_memory = true;
}

void env_list_set(env_list *self, const char *name, const char *value)
{
    char *entry = NULL;
    int length = asprintf(&entry, "%s%s%s", name, value ? "=" : "", value ? value : "");
    append(self, length < 0 ? NULL : entry);
}

void env_list_set_number(env_list *self, const char *name, long value)
{
    char digits[24];
    snprintf(digits, sizeof digits, "%ld", value);
    env_list_set(self, name, digits);
}

void env_list_set_all(env_list *self, char *const *envp)
{
    size_t count = 0;
    while (envp[count])
        count++;
    /* Backwards, because of two entries with one name getenv() finds the first. */
    while (count-- > 0) {
        if (strchr(envp[count], '='))
            append(self, strdup(envp[count]));
    }
}

static int compare_names(const char *a, const char *b)
{
    while (*a == *b && *a != '=' && *a != '\0') {
        a++;
        b++;
    }
    return (*a == '=' ? 0 : (unsigned char)*a) - (*b == '=' ? 0 : (unsigned char)*b);
}

typedef struct {
    char *entry;
    size_t order;
} change;

static int compare_changes(const void *left, const void *right)
{
    const change *a = left, *b = right;
    int by_name = compare_names(a->entry, b->entry);
    if (by_name != 0)
        return by_name;
    return a->order < b->order ? -1 : 1;
}

rankrun_status env_list_settle(env_list *self)
{
    size_t count = self->count;
    change *changes = self->out_of_memory || !make_room(self) ? NULL : calloc(count + 1, sizeof *changes);
    if (!changes)
        return error_no_memory();
    for (size_t i = 0; i < count; i++)
        changes[i] = (change){self->entries[i], i};
    qsort(changes, count, sizeof *changes, compare_changes);

    self->count = 0;
    for (size_t i = 0; i < count; i++) {
        bool is_last = i + 1 == count || compare_names(changes[i].entry, changes[i + 1].entry) != 0;
        if (is_last && strchr(changes[i].entry, '='))
            self->entries[self->count++] = changes[i].entry;
        else
            free(changes[i].entry);
    }
    self->entries[self->count] = NULL;
    free(changes);
    return RANKRUN_OK;
}

static int compare_name_with_entry(const void *name, const void *entry)
{
    return compare_names(name, *(char *const *)entry);
}

const char *env_list_get(const env_list *self, const char *name)
{
    char **found = bsearch(name, self->entries, self->count, sizeof(char *), compare_name_with_entry);
    return found ? strchr(*found, '=') + 1 : NULL;
}

rankrun_status env_list_merge(const env_list *under, const env_list *over, char ***envp)
{
    char **next = *envp = calloc(under->count + over->count + 1, sizeof(char *));
    if (!next)
        return error_no_memory();
    char **weak = under->entries, **strong = over->entries;
    while (*weak && *strong) {
        int order = compare_names(*weak, *strong);
        if (order == 0)
            weak++;
        else
            *next++ = order < 0 ? *weak++ : *strong++;
    }
    for (char **rest = *weak ? weak : strong; *rest; rest++)
        *next++ = *rest;
    return RANKRUN_OK;
}

void env_list_free(env_list *self)
{
    for (size_t i = 0; i < self->count; i++)
        free(self->entries[i]);
    free(self->entries);
    *self = (env_list){0};
}
