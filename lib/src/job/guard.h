/* Names the readonly tensor behind a SIGSEGV to the launcher. This is the library's one signal handler. */
#pragma once

#include "rankrun.h"

/* From now on, and for the life of the process, faults are reported to that control socket. */
void guard_report_to(int control_fd);

/* The bundles that have readonly tensors in host memory. Removing any other does nothing. */
void guard_add(rankrun_bundle *bundle);
void guard_remove(rankrun_bundle *bundle);
