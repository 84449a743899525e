/* What launch.c needs of launch_env.c, which makes the ranks' variables. */
#pragma once

#include "plan/launch.h"

void launch_env_check(const config *settings, faults *found);

/* Fills in `common_env` and `threads_given`. */
rankrun_status launch_env_prepare(launch *self, char *const *envp);
