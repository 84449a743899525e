/* Names the readonly tensor behind a fault to the launcher. This is the library's one signal handler.
 *
 * On a GPU such a write raises no signal, and CUDA does not give its address. So the launcher is told beforehand that
 * the rank has readonly GPU tensors, and a binding that finds the tensor by other means calls guard_report_write(). */
#pragma once

#include "rankrun.h"

/* From now on, and for the life of the process, faults are reported to that control socket. */
void guard_report_to(int control_fd);

/* The bundles that have readonly tensors. Removing any other does nothing. */
void guard_add(rankrun_bundle *bundle);
void guard_remove(rankrun_bundle *bundle);
