/* The entry to the collectives: admits one thread at a time, and picks the path for one node or for several. */
#include "collectives/collectives.h"

#include <stdlib.h>

#include "base/error.h"
#include "collectives/node.h"
#include "collectives/span.h"
#include "collectives/uplink.h"
#include "ipc/protocol.h"

enum {
    USE_IDLE = 0,
    USE_BUSY,
    USE_CLOSED
};

struct collectives {
    meeting ranks;
    vector_path path;
    _Atomic int use;
};

uint64_t collectives_area_bytes(int local_size)
{
    return meeting_area_bytes(local_size);
}

rankrun_status collectives_open(board *shared, int local_rank, collectives **result)
{
    if (shared->shape.collective_bytes != collectives_area_bytes(shared->shape.local_size))
        return protocol_mismatch();
    collectives *self = calloc(1, sizeof *self);
    if (!self)
        return error_no_memory();
    meeting_open(&self->ranks, shared, local_rank);
    self->path = vector_path_best();
    *result = self;
    return local_rank == 0 && shared->shape.node_count > 1 ? uplink_prepare(&self->ranks) : RANKRUN_OK;
}

static void destroy(collectives *self)
{
    uplink_say_farewell(&self->ranks);
    free(self);
}

bool collectives_close(collectives *self)
{
    if (self && atomic_exchange(&self->use, USE_CLOSED) == USE_BUSY)
        return false;
    if (self)
        destroy(self);
    return true;
}

static rankrun_status run(collectives *self, call own, void *data)
{
    int idle = USE_IDLE;
    if (!atomic_compare_exchange_strong(&self->use, &idle, USE_BUSY))
        return error_set(RANKRUN_E_INVALID,
                         "this rank is already in a collective; call them from one thread at a time");
    rankrun_status status;
    if (self->ranks.halted)
        status = meeting_report_halt(&self->ranks);
    else if (self->ranks.board->shape.node_count > 1)
        status = span_run(&self->ranks, self->path, &own, data);
    else
        status = node_run(&self->ranks, self->path, &own, data);
    if (atomic_exchange(&self->use, USE_IDLE) == USE_CLOSED)
        destroy(self);
    return status;
}

rankrun_status collectives_barrier(collectives *self)
{
    return run(self, (call){.kind = CALL_BARRIER}, NULL);
}

rankrun_status collectives_broadcast(collectives *self, void *data, size_t nbytes, int root)
{
    return run(self, call_broadcast(data, nbytes, root), data);
}

rankrun_status collectives_allreduce(collectives *self, void *data, size_t count, rankrun_dtype dtype, rankrun_op op)
{
    return run(self, call_allreduce(data, count, dtype, op), data);
}
