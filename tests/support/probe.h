/* Runs tests/job/programs/probe.c under the launcher, with this run's start method. */
#pragma once

#include "support/models.h"
#include "support/process.h"

#define PROBE (BIN_DIR "/rank_probe")

/* The launcher's `flags` and the probe's `steps` are split at spaces. */
const char *const *probe_command(const char *flags, const char *steps);

/* Runs the job, which must succeed with nothing on stderr, and returns its stdout. */
const char *probe_output(const char *flags, const char *steps);

/* The number in the line "RANK LABEL NUMBER". */
long probe_figure(const char *output, int rank, const char *label);

/* Fails the test unless the `dump` step of that rank wrote the tensor's bytes. */
void probe_check_dump(int rank, const model_tensor *tensor);
