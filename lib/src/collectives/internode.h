/* Transfers between the nodes' leaders (local rank 0 of each) over MPI. MPI is process-wide, and so is this state.
 *
 * All nodes make the same exchanges in the same order. A node that will make no more sends the others a leave notice
 * with the reason, so that nobody waits for it. A call that fails has aborted the communicator. */
#pragma once

#include "collectives/communicator.h"

enum {
    EVERY_NODE = -1
};

/* Starts MPI the first time. */
rankrun_status internode_open(communicator *comm);

/* Each has room for two of the communicator's slots, plus a call_summary for each node. */
char *internode_send_buffer(void);
const char *internode_receive_buffer(void);

/* Piece j of node i's send buffer becomes piece i of node j's receive buffer, for i = `source` or for EVERY_NODE. */
rankrun_status internode_all_to_all(communicator *comm, size_t piece_bytes, int source);

/* The first piece of node i's send buffer becomes piece i of every node's receive buffer. */
rankrun_status internode_all_gather(communicator *comm, size_t piece_bytes);

/* Sends the leave notice, with the abort's reason if there was one. It does nothing the second time, or unless this
 * process started MPI. */
void internode_leave(const communicator *comm);

/* For local rank 0 of a job with several nodes, as it joins. It starts nothing. */
rankrun_status internode_prepare(const communicator *comm);
