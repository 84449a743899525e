/* Runs a job whose nodes torchrun places or restarts.
 *
 * This process stands where the supervisor would. It starts torchrun with one worker, which only reports the place that
 * the rendezvous gave it, and forks a supervisor for each such report. The ranks thus stay below the guardian, and
 * signals, the terminal, the exit status and the report work as in any job. */
#pragma once

#include "load/setup.h"
#include "supervision/guardian.h"

/* As supervisor_run(). It returns in each supervisor that it forks too. */
int rendezvous_run(setup *job, const guardian *front, record *report);
