/* Sums up an attempt whose processes have all ended, on stderr and in the report file. */
#pragma once

#include "report/report_file.h"
#include "supervision/inspector.h"

/* `failed_template` is the session of a template that failed in place of the ranks, or 0. */
void summary_write(rank_table *ranks, const inspector *seen, pid_t failed_template, report_file *report);
