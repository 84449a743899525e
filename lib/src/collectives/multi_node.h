/* The collectives of a job that spans several nodes. */
#pragma once

#include "collectives/communicator.h"

/* As single_node_run(). */
rankrun_status multi_node_run(communicator *comm, const call *own, char *data);
