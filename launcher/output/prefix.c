/* Expands torchrun's --log-line-prefix-template: $name and ${name} are replaced, $$ is $, and all else stays. */
#include "output/prefix.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "base/scoped.h"

#define NAME_CHARACTERS "_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

/* The length of the placeholder for `name` that `text` starts with, or 0. */
static size_t match_placeholder(const char *text, const char *name)
{
    if (text[0] != '$')
        return 0;
    bool has_braces = text[1] == '{';
    const char *start = text + 1 + has_braces;
    size_t length = strspn(start, NAME_CHARACTERS);
    if (length != strlen(name) || strncmp(start, name, length) != 0 || (has_braces && start[length] != '}'))
        return 0;
    return length + (has_braces ? strlen("${}") : strlen("$"));
}

/* Writes what the start of `text` stands for, and returns how much of it that was. */
static size_t expand_next(FILE *out, const char *text, const prefix_values *values)
{
    size_t length;
    if ((length = match_placeholder(text, "role_name"))) {
        fputs(values->role_name, out);
    } else if ((length = match_placeholder(text, "rank"))) {
        fprintf(out, "%d", values->rank);
    } else if ((length = match_placeholder(text, "local_rank"))) {
        fprintf(out, "%d", values->local_rank);
    } else if ((length = match_placeholder(text, "hostname"))) {
        char host[HOST_NAME_MAX + 1] = "";
        gethostname(host, sizeof host - 1);
        fputs(host, out);
    } else {
        fputc(text[0], out);
        length = text[0] == '$' && text[1] == '$' ? 2 : 1;
    }
    return length;
}

char *prefix_expand(const char *template, const prefix_values *values)
{
    char *text = NULL;
    size_t size_bytes;
    FILE *out = open_memstream(&text, &size_bytes);
    if (!out)
        return NULL;
    while (*template)
        template += expand_next(out, template, values);
    bool has_failed = ferror(out);
    if (fclose(out) != 0 || has_failed)
        free(memory_take(&text));
    return text;
}
