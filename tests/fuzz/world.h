/* A job that is planned for a small model on a machine with two GPUs, both of which exist only as data. */
#pragma once

#include "fuzz/fuzz.h"
#include "load/setup.h"

/* Reads the settings and, if they describe a job, plans it and prepares its launch. Every fault must be text. Returns
 * whether the settings were sound; `*is_planned` says the same of the rest. Call setup_free() in every case. */
bool world_prepare(setup *job, int argc, char **argv, char **envp, bool *is_planned);
