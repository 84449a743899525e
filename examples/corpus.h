/* Training examples, drawn from any file. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    CONTEXT_BYTES = 4
};

/* Some bytes of the text, and the one that follows them. */
typedef struct {
    uint8_t context[CONTEXT_BYTES];
    uint8_t next;
} sample;

typedef struct {
    uint8_t *bytes;
    size_t size_bytes;
} corpus;

corpus corpus_open(const char *path);
void corpus_close(corpus *text);

/* A sample depends only on its step and its index in that step's batch, so any number of ranks see the same data. */
sample corpus_sample(const corpus *text, int step, int index);

/* Turns a counter into a number that looks random. */
uint64_t scramble(uint64_t counter);
