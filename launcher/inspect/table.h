/* Prints the answers to --status as tables. They come from another process, and need not be well formed. */
#pragma once

#include <jansson.h>
#include <stdio.h>

/* A line about the job, and a row for each rank. A row's last field is cut to fit `columns`, unless that is 0. */
void table_print_ranks(const json_t *job, int columns, FILE *out);

/* A row for each job of a list. */
void table_print_jobs(const json_t *jobs, int columns, FILE *out);
