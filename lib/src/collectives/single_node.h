/* The collectives of a job that has one node. */
#pragma once

#include "collectives/communicator.h"

/* `own` may be invalid. `data` is untouched unless the ranks agree on a valid call. */
rankrun_status single_node_run(communicator *comm, const call *own, char *data);
