/* What the examples share. */
#include "example.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void die(const char *format, ...)
{
    char message[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s: %s\n", program_invocation_short_name, message);
    exit(EXIT_FAILURE);
}

void check(rankrun_status status)
{
    if (status != RANKRUN_OK)
        die("%s", rankrun_last_error());
}

int parse_count(const char *flag, const char *text)
{
    char *end;
    long count = strtol(text, &end, 10);
    if (*end || count < 1 || count >= INT_MAX)
        die("%s takes a whole number above 0, not \"%s\"", flag, text);
    return (int)count;
}

float parse_amount(const char *flag, const char *text)
{
    char *end;
    float amount = strtof(text, &end);
    if (*end || !isfinite(amount) || amount <= 0)
        die("%s takes a number above 0, not \"%s\"", flag, text);
    return amount;
}
