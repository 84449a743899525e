/* Builds texts from parts that other processes have written. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

/* Prints text that must not act on a terminal or break a line. A "?" stands for each byte that could. */
void safe_text_print(const char *text, size_t size_bytes, FILE *out);

/* A stream that writes to memory. It stays at one address until it is finished. */
typedef struct {
    FILE *file;
    char *text;
    size_t size_bytes;
} text_stream;

bool text_stream_open(text_stream *self);

/* Closes it, and returns the text for free(); or NULL if memory ran out. */
char *text_stream_finish(text_stream *self);
