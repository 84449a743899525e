/* What the examples share: how they fail, and how they read numbers from the command line. */
#pragma once

#include <rankrun.h>

/* Prints "PROGRAM: message" and exits with status 1. The launcher then stops the other ranks. */
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Dies with the library's message unless the call succeeded. */
void check(rankrun_status status);

/* Both die unless `text` is a number above zero. */
int parse_count(const char *flag, const char *text);
float parse_amount(const char *flag, const char *text);
