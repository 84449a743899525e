/* Local rank 0's line to its counterparts on the other nodes. MPI belongs to the process, and so does this.
 *
 * The nodes go through the same exchanges in the same order. One that will make no more sends all a leave notice, with
 * the reason, so that nobody waits for it. A call that fails has halted the communicator. */
#pragma once

#include "collectives/communicator.h"

enum {
    EVERY_NODE = -1
};

/* Starts MPI the first time. */
rankrun_status internode_open(communicator *ranks);

/* Each has room for two slots, and for a verdict more for each node. */
char *internode_send_buffer(void);
const char *internode_receive_buffer(void);

/* Piece j of the outbox of node i becomes piece i of the inbox of node j. `source` is one such i, or EVERY_NODE. */
rankrun_status internode_all_to_all(communicator *ranks, size_t piece_bytes, int source);

/* The first piece of the outbox of node i becomes piece i of every inbox. */
rankrun_status internode_all_gather(communicator *ranks, size_t piece_bytes);

/* Gives the communicator's reason for halting, or else says that this rank is gone. Does nothing if MPI was not started
 * by this very process, or the second time. */
void internode_leave(const communicator *ranks);

/* For local rank 0 of a job with several nodes, as it joins. It starts nothing. */
rankrun_status internode_prepare(const communicator *ranks);
