/* Local rank 0's line to its counterparts on the other nodes. MPI belongs to the process, and so does this.
 *
 * The nodes go through the same exchanges in the same order. One that will make no more says farewell to all, with
 * the reason, so that nobody waits for it. A call that fails has halted the meeting. */
#pragma once

#include "collectives/meeting.h"

enum {
    EVERY_NODE = -1
};

/* Starts MPI the first time. */
rankrun_status uplink_open(meeting *ranks);

/* Each has room for two slots, and for a verdict more for each node. */
char *uplink_outbox(void);
const char *uplink_inbox(void);

/* Piece j of the outbox of node i becomes piece i of the inbox of node j. `source` is one such i, or EVERY_NODE. */
rankrun_status uplink_deal(meeting *ranks, size_t piece_bytes, int source);

/* The first piece of the outbox of node i becomes piece i of every inbox. */
rankrun_status uplink_gather(meeting *ranks, size_t piece_bytes);

/* Gives the meeting's reason for halting, or else says that this rank is gone. Does nothing if MPI was not started
 * by this very process, or the second time. */
void uplink_say_farewell(const meeting *ranks);

/* For local rank 0 of a job with several nodes, as it joins. It starts nothing. */
rankrun_status uplink_prepare(const meeting *ranks);
