/* The entry points of the collectives: lets one thread in at a time, and picks the single-node or multi-node path. */
#include "collectives/collectives.h"

#include <stdlib.h>

#include "base/error.h"
#include "collectives/internode.h"
#include "collectives/multi_node.h"
#include "collectives/single_node.h"
#include "ipc/protocol.h"

enum {
    BUSY_BIT = 1
};

uint64_t collectives_area_bytes(int local_size)
{
    return communicator_area_bytes(local_size);
}

/* It is freed by collectives_close(), or, if a collective was running at that moment, by that collective. */
static communicator *communicator_of(uintptr_t word)
{
    return (communicator *)word; // NOLINT(performance-no-int-to-ptr): a pointer and a flag must change together
}

rankrun_status collectives_open(collectives *self, const control_block *shared, int local_rank)
{
    if (shared->shape.collective_bytes != collectives_area_bytes(shared->shape.local_size))
        return protocol_mismatch();
    communicator *opened = malloc(sizeof *opened);
    if (!opened)
        return error_no_memory();
    communicator_open(opened, shared, local_rank);
    atomic_store(&self->word, (uintptr_t)opened);
    return local_rank == 0 && shared->shape.node_count > 1 ? internode_prepare(opened) : RANKRUN_OK;
}

static void destroy(communicator *comm)
{
    internode_leave(comm);
    control_block_close(&comm->control_block);
    free(comm);
}

void collectives_close(collectives *self, control_block *shared)
{
    uintptr_t word = atomic_exchange(&self->word, 0);
    if (word == 0)
        control_block_close(shared);
    else if (!(word & BUSY_BIT))
        destroy(communicator_of(word));
    *shared = (control_block){0};
}

static rankrun_status dispatch(communicator *comm, const call *own, void *data, shared_address address)
{
    static const wait_kind waits[] = {
        [CALL_BARRIER] = WAIT_BARRIER, [CALL_BROADCAST] = WAIT_BROADCAST, [CALL_ALLREDUCE] = WAIT_ALLREDUCE};
    scoped_wait(&comm->control_block, comm->rank, waits[own->kind], RANKRUN_ANY);
    comm->address = address;
    if (comm->is_aborted)
        return communicator_abort_error(comm);
    if (comm->control_block.shape.node_count > 1)
        return multi_node_run(comm, own, data);
    return single_node_run(comm, own, data);
}

/* BUSY_BIT is set while the communicator is in use, so that collectives_close() in another thread does not free it. */
static rankrun_status run(collectives *self, call own, void *data, shared_address address)
{
    uintptr_t idle = atomic_load(&self->word);
    do {
        if (idle == 0)
            return error_set(RANKRUN_E_INVALID, "another thread called rankrun_finalize()");
        if (idle & BUSY_BIT)
            return error_set(RANKRUN_E_INVALID,
                             "this rank is already in a collective; call them from one thread at a time");
    } while (!atomic_compare_exchange_weak(&self->word, &idle, idle | BUSY_BIT));

    rankrun_status status = dispatch(communicator_of(idle), &own, data, address);
    uintptr_t busy = idle | BUSY_BIT;
    if (!atomic_compare_exchange_strong(&self->word, &busy, idle))
        destroy(communicator_of(idle));
    return status;
}

rankrun_status collectives_barrier(collectives *self)
{
    return run(self, (call){.kind = CALL_BARRIER}, NULL, (shared_address){0});
}

rankrun_status collectives_broadcast(collectives *self, void *data, size_t nbytes, int root, shared_address address)
{
    return run(self, call_broadcast(data, nbytes, root), data, address);
}

rankrun_status collectives_allreduce(collectives *self, void *data, size_t count, rankrun_dtype dtype, rankrun_op op,
                                     shared_address address)
{
    return run(self, call_allreduce(data, count, dtype, op), data, address);
}
