/* Short texts for messages. They are returned by value, so a call can stand in a printf's arguments. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    char text[400];
} phrase;

/* A name or path from outside in double quotes, with control characters and bytes that are not UTF-8 escaped, and
 * its end left out if it is long. Safe in a signal handler. */
phrase text_quote(const char *raw);

/* "475.0 MiB", "12 B" */
phrase text_bytes(uint64_t bytes);

/* The length of the well-formed UTF-8 character that `text` starts with, or 0. */
size_t text_character_bytes(const char *text);

/* Whether `text` starts with a well-formed character that is no control character. */
bool text_is_printable(const char *text);

/* Writes a code point as UTF-8, and returns the end of that. */
char *text_put_character(char *to, uint32_t code);

/* Ends a text that is longer than that with "...", between two characters. Returns `text`. */
char *text_cut(char *text, size_t most_bytes);

/* Finds the nearest valid spelling of a mistyped word: offer each candidate, then read `best`, which stays NULL if
 * none is near. Start from {.word = ...}. */
typedef struct {
    const char *word;
    const char *best;
    size_t distance;
} spelling;

void spelling_offer(spelling *search, const char *candidate);
