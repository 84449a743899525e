/* Whole jobs on GPUs, under the start method that TEST_START_METHOD names. The ranks are rank.c. */
#pragma once

#include "base/scoped.h"
#include "support/process.h"
#include "testbed.h"

#define ON_FIRST_GPU "--model model.safetensors --device cuda:0 "

/* Programs are found beside this one, so that the suite can be copied to another machine. */
char *program(const char *name);

/* testbed_open(), and model.safetensors. The large one has 16 MiB and a little, for tests that measure GPU memory. */
void prepare(int gpu_count);
void prepare_large(void);

/* The flags and the scenario are words that are separated by spaces. */
process start_job(const char *flags, const char *scenario);

/* Both return the job's stdout if it is to succeed, and otherwise its stderr. */
char *finish_job(process job, int expected_status);
char *run_job(const char *flags, const char *scenario, int expected_status);
