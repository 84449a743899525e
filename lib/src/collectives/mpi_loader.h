/* Finds the plug-in for the MPI that placed the nodes, and starts it. */
#pragma once

#include "collectives/mpi/plugin.h"
#include "rankrun.h"

/* RANKRUN_E_UNSUPPORTED unless an MPI launcher placed the nodes. Every rank can tell. */
rankrun_status mpi_check_launcher(void);

/* For local rank 0, once in the life of the process. It leaves the environment and the signal handlers as they were. */
rankrun_status mpi_start(int node_rank, int node_count, int request_count, const mpi_plugin **result);
