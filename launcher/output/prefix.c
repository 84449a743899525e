/* Expands torchrun's --log-line-prefix-template: $name and ${name} are replaced, $$ is $, and all else stays. */
#include "output/prefix.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "io/safe_text.h"
#include "launcher_api/base.h"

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

char *prefix_expand(const char *template, const char *role_name, int rank, int local_rank)
{
    text_stream prefix;
    if (!text_stream_open(&prefix))
        return NULL;
    FILE *out = prefix.file;
    for (size_t length; *template; template += length) {
        if ((length = match_placeholder(template, "role_name"))) {
            fputs(role_name, out);
        } else if ((length = match_placeholder(template, "rank"))) {
            fprintf(out, "%d", rank);
        } else if ((length = match_placeholder(template, "local_rank"))) {
            fprintf(out, "%d", local_rank);
        } else if ((length = match_placeholder(template, "hostname"))) {
            char host[HOST_NAME_MAX + 1] = "";
            gethostname(host, sizeof host - 1);
            fputs(host, out);
        } else {
            fputc(template[0], out);
            length = template[0] == '$' && template[1] == '$' ? 2 : 1;
        }
    }
    return text_stream_finish(&prefix);
}
