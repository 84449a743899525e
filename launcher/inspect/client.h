/* --status and --stacks: asks a running job, and prints its answer. */
#pragma once

#include "config/config.h"

/* RANKRUN_E_INVALID means that there is no such job, or none that this user may ask. */
rankrun_status client_run(const config *settings, FILE *out);
