/* The half of launch.h that deals with variables, as the other half calls it. */
#pragma once

#include "plan/launch.h"

void launch_env_check(const config *settings, faults *found);

/* Fills in `common_env` and `threads_given`. */
rankrun_status launch_env_prepare(launch *self, char *const *envp);
