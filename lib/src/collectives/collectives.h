/* Barrier, broadcast and allreduce: over the control block within a node, and over MPI between nodes. */
#pragma once

#include "collectives/shared_address.h"
#include "ipc/control_block.h"

/* A rank's handle on the collectives; all zeros is a closed one. Any thread may use it while another closes or opens
 * it, as long as the struct itself stays allocated. */
typedef struct {
    _Atomic uintptr_t word; /* the address of the communicator, plus 1 while a thread is in a collective */
} collectives;

/* What node_shape.collective_bytes must be. */
uint64_t collectives_area_bytes(int local_size);

/* Call collectives_close() whatever the result. Opening waits for nobody and starts no thread; MPI is loaded by the
 * first call that crosses nodes. */
rankrun_status collectives_open(collectives *self, const control_block *shared, int local_rank);

/* Call it after this rank's control_block_depart(), and in place of control_block_close(). It does not wait for a
 * thread that is in a collective: that one ends promptly, and the control block stays mapped until then. */
void collectives_close(collectives *self, control_block *shared);

/* These check every argument after `self`, and report a bad one to the other ranks too, so the caller must not check
 * them first. Any thread may call them, but one at a time: a second gets an error. `root` is a global rank, and
 * `address` says where `data` lies in shared memory. */
rankrun_status collectives_barrier(collectives *self);
rankrun_status collectives_broadcast(collectives *self, void *data, size_t nbytes, int root, shared_address address);
rankrun_status collectives_allreduce(collectives *self, void *data, size_t count, rankrun_dtype dtype, rankrun_op op,
                                     shared_address address);
