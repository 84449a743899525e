/* Barrier, broadcast and allreduce: over the board within a node, and over MPI between nodes. */
#pragma once

#include "ipc/board.h"

typedef struct collectives collectives;

/* What board_shape.collective_bytes must be. */
uint64_t collectives_area_bytes(int local_size);

/* `shared` must stay open, at the same address, until collectives_close(). Opening waits for nobody and starts no
 * thread; MPI is loaded by the first call that crosses nodes. */
rankrun_status collectives_open(board *shared, int local_rank, collectives **result);

/* Call it after this rank's board_depart() and before board_close(). In a forked child it only frees memory. NULL is
 * ignored. False means that a thread is still in a collective, which will end promptly: leave the board open. */
bool collectives_close(collectives *self);

/* These check every argument after `self`, and tell the other ranks of a bad one: pass them on unchecked. Any thread
 * may call them; one that finds another at it gets an error. `root` is a rank of the whole job. */
rankrun_status collectives_barrier(collectives *self);
rankrun_status collectives_broadcast(collectives *self, void *data, size_t nbytes, int root);
rankrun_status collectives_allreduce(collectives *self, void *data, size_t count, rankrun_dtype dtype, rankrun_op op);
