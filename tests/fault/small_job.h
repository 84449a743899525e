/* A job of two ranks that touches most of the product: see rank.c. It runs in the test's folder. */
#pragma once

#include "support/process.h"

/* Writes its config and its model. */
void small_job_write(void);

/* Puts back the files that an earlier run replaced, and starts it. `prepare` is as for process_start(). */
process small_job_start(void (*prepare)(void));

/* What is wrong with the output and the files of a run that has finished, with any status; or NULL. */
const char *small_job_flaw(const process *job);
