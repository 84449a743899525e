/* Quotes and formats short texts for messages, and suggests spellings. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A short string that is returned by value, so a call can be an argument of printf(). */
typedef struct {
    char text[400];
} phrase;

/* Puts an untrusted name or path in double quotes. Control characters and bytes that are not UTF-8 are escaped, and a
 * long one is truncated. Safe in a signal handler. */
phrase text_quote(const char *raw);

/* A size with its unit, such as "475.0 MiB" or "12 B". */
phrase text_bytes(uint64_t bytes);

/* The length of the well-formed UTF-8 character that `text` starts with, or 0. */
size_t text_character_bytes(const char *text);

/* Whether `text` starts with a well-formed character other than a control character. */
bool text_is_printable(const char *text);

/* Truncates `text` in place to `most_bytes`, ending in "..." and never splitting a character. Returns `text`. */
char *text_cut(char *text, size_t most_bytes);

/* Finds the nearest valid spelling of a mistyped word: offer each candidate, then read `best`, which stays NULL if
 * none is near. Start from {.word = ...}. */
typedef struct {
    const char *word;
    const char *best;
    size_t distance;
} spelling;

void spelling_offer(spelling *search, const char *candidate);
