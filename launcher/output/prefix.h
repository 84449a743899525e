/* The text that goes before each line of a rank, from torchrun's --log-line-prefix-template. */
#pragma once

typedef struct {
    const char *role_name;
    int rank;
    int local_rank;
} prefix_values;

/* Fills the template in as Python's string.Template.safe_substitute() does. The caller frees the result, which is NULL
 * if memory runs out. */
char *prefix_expand(const char *template, const prefix_values *values);
