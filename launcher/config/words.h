/* Blanks, quotes and lists within a value: reading them, and writing a value so that it reads back.
 *
 * Quotes are the shell's: '...' is literal, "..." knows \" and \\, and $'...' also knows \n, \r, \t and \xHH. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "launcher_api/base.h"

/* The size of the blank that `text` starts with, or 0. No-break and zero-width spaces are blanks. */
size_t words_blank_bytes(const char *text);

/* These three work in place, and return where the result starts. */
char *words_trim(char *text);

/* Takes off quotes that enclose all of the text, and leaves any other text alone. */
char *words_unquote(char *text);

/* The next item of a list, trimmed, or NULL at its end. A comma in quotes or [brackets] does not end an item, and
 * empty items are skipped. */
char *words_next_item(char **cursor);

/* Whether one pair of plain or typographic quotes encloses all of the text. */
bool words_are_quoted(const char *text);

/* Splits a command as a shell would, into a vector that ends in NULL. `home`, unless NULL, stands for a leading "~". */
rankrun_status words_split(arena *memory, const char *text, const char *home, char ***argv, size_t *argc);

/* Whether two names are equal, ignoring letter case and treating "-" as "_". */
bool words_match(const char *typed, const char *name);

/* Print with the quotes needed in an INI value, in one item of a list there, and in a command. */
void words_print_value(const char *text, FILE *out);
void words_print_item(const char *text, FILE *out);
void words_print_argument(const char *text, bool is_alone, FILE *out);
