/* Collects what is wrong with a job's input, each fault with the place it came from, so that one run reports all. */
#pragma once

#include <stdbool.h>

#include "launcher_api/base.h"

/* Weakest first: a flag beats a variable, which beats the file. */
typedef enum {
    ORIGIN_NONE, /* not given: a default, or a fault that belongs to no single setting */
    ORIGIN_FILE,
    ORIGIN_VARIABLE,
    ORIGIN_FLAG
} origin_kind;

typedef struct {
    origin_kind kind;
    int line;         /* in a file, from 1; else 0 */
    const char *name; /* "job.ini", "PET_NNODES" or "--nnodes" */
} origin;

#define NO_ORIGIN ((origin){ORIGIN_NONE, 0, NULL})

static inline bool origin_given(origin where)
{
    return where.kind != ORIGIN_NONE;
}

/* "job.ini:14", "PET_NNODES" or "--nnodes"; empty for NO_ORIGIN. */
phrase origin_text(origin where);

enum {
    FAULTS_KEPT = 32,
    FAULT_BYTES = 2048
};

/* Start from {0}. It holds no memory, so adding to it cannot fail and nothing is freed. */
typedef struct {
    size_t count; /* of all that were added; the first FAULTS_KEPT are in `messages` */
    char messages[FAULTS_KEPT][FAULT_BYTES];
} faults;

/* Adds "ORIGIN: message", unless the list has that very text already. */
void faults_add(faults *list, origin where, const char *format, ...) PRINTF_LIKE(3, 4);

/* Prints them through say(), and how many more there were. */
void faults_say(const faults *list);

/* `; did you mean "clone"?` to end a message with, or nothing if the search found no near spelling. */
phrase faults_suggestion(const spelling *search);
