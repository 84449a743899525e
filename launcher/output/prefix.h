/* The text that goes before each line of a rank, from torchrun's --log-line-prefix-template. */
#pragma once

/* Fills the template in as Python's string.Template.safe_substitute() does. The caller frees the result, which is NULL
 * if memory runs out. */
char *prefix_expand(const char *template, const char *role_name, int rank, int local_rank);
