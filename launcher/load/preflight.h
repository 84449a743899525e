/* Finds, without starting or creating anything, what would keep a planned job's first rank from starting. */
#pragma once

#include "layout/layout.h"
#include "plan/launch.h"

/* Adds a fault if the launcher may not open as many descriptors as the job needs. */
void preflight_check_descriptors(const layout *memory, faults *found);

/* Adds a fault if a segment of the model is larger than a file may be. */
void preflight_check_file_size(const layout *memory, faults *found);

/* Adds a fault if the log folder or keep_dir cannot be created. */
void preflight_check_folders(const plan *planned, faults *found);

/* Adds a fault if the program, its interpreter or its script cannot be run. If there is an exit status of its own for
 * that fault, `*exit_status` is set to it. Only a failure of the launcher's own is returned. */
rankrun_status preflight_check_program(const launch *command, faults *found, int *exit_status);
