/* The fork point: where a template process turns into ranks. */
#pragma once

#include <stdbool.h>

#include "ipc/link.h"

/* Whether the launcher started this process as a template of that kind, and it has not forked yet. */
bool template_is_pending(link_role role);

/* Forks ranks for as long as the launcher asks, across restarts, and never returns in the template. In each rank it
 * returns RANKRUN_OK, with that rank's descriptors, environment and placement, and the signal state of the call. It
 * flushes C's streams first. It fails at once in a process that is no template. */
rankrun_status template_serve(void);
