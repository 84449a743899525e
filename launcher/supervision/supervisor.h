/* The supervisor: one thread around one event loop, and the parent of every rank. */
#pragma once

#include "load/setup.h"
#include "report/report_file.h"
#include "supervision/guardian.h"
#include "supervision/handover.h"

typedef struct {
    job_outcome outcome; /* of the ranks: output that could not be written changes only the exit status */
    int exit_status;
} supervisor_result;

/* Runs the job to its end. `kept` is NULL, unless a rendezvous may start another supervisor after this one. */
supervisor_result supervisor_run(setup *prepared, const guardian_link *guardian, report_file *report, handover *kept);
