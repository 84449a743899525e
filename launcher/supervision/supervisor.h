/* The supervisor: one thread around one event loop, and the parent of every rank. */
#pragma once

#include "load/setup.h"
#include "supervision/guardian.h"

/* Runs the job to its end, and returns the exit status. */
int supervisor_run(setup *job, const guardian *front, record *report);
