/* Runs a job whose nodes torchrun places or restarts.
 *
 * This process stands where the supervisor would. It starts torchrun with one worker, which only reports the place that
 * the rendezvous gave it, and forks a supervisor for each such report. The ranks thus stay below the guardian, and
 * signals, the terminal, the exit status and the report work as in any job. */
#pragma once

#include "load/setup.h"
#include "supervision/guardian.h"

/* Runs the job to its end, and returns the exit status. It returns in each supervisor that it forks too. */
int rendezvous_run(setup *prepared, const guardian_link *guardian, report_file *report);
