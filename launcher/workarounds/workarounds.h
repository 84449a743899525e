/* How PyTorch and its back ends say that another rank has gone away. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Whether an exception, or a line of stderr, says so. A wording that is not known here counts as a rank's own failure.
 */
bool lost_peer_is_meant(const char *text);

/* Whether a process is one that sends each of its signals twice. */
bool sender_signals_twice(pid_t sender);
