/* The parts of the manual, the man page and the bash completion that come from the table of settings. */
#pragma once

#include <stdio.h>

/* Markdown tables */
void reference_print_flags(FILE *out);
void reference_print_keys(FILE *out);
void reference_print_torchrun(FILE *out);

/* roff */
void reference_print_man_flags(FILE *out);
void reference_print_man_keys(FILE *out);

/* bash assignments */
void reference_print_completion(FILE *out);
