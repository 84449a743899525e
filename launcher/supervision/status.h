/* Describes each rank as it is now, for --status. docs/hangs.md has the fields. */
#pragma once

#include <jansson.h>

#include "supervision/ranks.h"

/* A rank's use of the CPU, up to the last time that it was asked for. All zeros is none yet. */
typedef struct {
    pid_t pid;
    int64_t at_ns;
    int64_t cpu_ms;
    int percent;
} cpu_sample;

/* `samples` has one for each rank, and is brought up to date. NULL if memory runs out. */
json_t *status_describe_ranks(const rank_table *ranks, cpu_sample *samples);
