/* Collectives across nodes. Each step takes two rounds of the node's communicator. Between them local rank 0, the
 * leader, exchanges data with the other leaders and puts the outcome in the result buffer.
 *
 * A broadcast is a scatter and an allgather, and an allreduce is a reduce-scatter and an allgather. So each element is
 * finished on one node, and what a node sends does not grow with the number of nodes. */
#include "collectives/multi_node.h"

#include <string.h>

#include "base/error.h"
#include "base/size.h"
#include "collectives/internode.h"
#include "collectives/mpi_loader.h"

static int node_count_of(const communicator *comm)
{
    return comm->control_block.shape.node_count;
}

static int world_size_of(const communicator *comm)
{
    return node_count_of(comm) * comm->size;
}

/* Pieces are all of one size, so the last ones may end in padding. */
static size_t piece_count_of(const communicator *comm, size_t count)
{
    size_t node_count = (size_t)node_count_of(comm);
    return (count + node_count - 1) / node_count;
}

static rankrun_status leader_compare_calls(communicator *comm, const call_summary *local)
{
    memcpy(internode_send_buffer(), local, sizeof *local);
    rankrun_status status = internode_all_gather(comm, sizeof *local);
    if (status != RANKRUN_OK)
        return status;
    const call_summary *nodes = (const call_summary *)internode_receive_buffer();
    call_summary all = nodes[0];
    for (int node = 1; node < node_count_of(comm); node++)
        call_summary_merge(&all, &nodes[node]);
    for (int node = 0; node < node_count_of(comm); node++) {
        if (nodes[node].rank_count != comm->size) {
            error_format("node %d has %d ranks, but this one has %d; give every node the same number", node,
                         nodes[node].rank_count, comm->size);
            return communicator_fail(comm, ABORT_NO_MPI);
        }
    }
    memcpy(communicator_result_buffer(comm, ROUND_NEXT), &all, sizeof all);
    return RANKRUN_OK;
}

static rankrun_status compare_calls(communicator *comm, const call *own)
{
    call_summary local;
    /* MPI starts first, so that the other nodes can be told if the round on this node fails. */
    rankrun_status status = comm->rank == 0 ? internode_open(comm) : RANKRUN_OK;
    if (status == RANKRUN_OK)
        status = communicator_compare(comm, own, &local);
    if (status == RANKRUN_OK && comm->rank == 0)
        status = leader_compare_calls(comm, &local);
    if (status == RANKRUN_OK)
        status = communicator_sync(comm);
    if (status != RANKRUN_OK)
        return status;
    return call_summary_check((const call_summary *)communicator_result_buffer(comm, ROUND_LAST), own,
                              world_size_of(comm));
}

static rankrun_status leader_broadcast(communicator *comm, int root, size_t size_bytes)
{
    int source = root / comm->size;
    size_t piece_bytes = piece_count_of(comm, size_bytes);
    if (source == comm->control_block.shape.node_rank)
        memcpy(internode_send_buffer(), communicator_slot(comm, ROUND_LAST, root % comm->size, size_bytes), size_bytes);
    rankrun_status status = internode_all_to_all(comm, piece_bytes, source);
    if (status != RANKRUN_OK)
        return status;
    memcpy(internode_send_buffer(), internode_receive_buffer() + (size_t)source * piece_bytes, piece_bytes);
    return internode_all_gather(comm, piece_bytes);
}

static rankrun_status leader_allreduce(communicator *comm, const reduction *whole, size_t size_bytes)
{
    reduction first = reduction_first_stage(*whole), last = reduction_last_stage(*whole);
    size_t count = size_bytes / whole->in_bytes, piece_count = piece_count_of(comm, count);
    operands local = communicator_operands(comm, size_bytes, 0, NULL);
    reduction_run(&first, &local, internode_send_buffer(), count);
    rankrun_status status = internode_all_to_all(comm, piece_count * whole->wide_bytes, EVERY_NODE);
    if (status != RANKRUN_OK)
        return status;
    operands partials = {internode_receive_buffer(), piece_count * whole->wide_bytes, .count = node_count_of(comm)};
    reduction_run(&last, &partials, internode_send_buffer(), piece_count);
    return internode_all_gather(comm, piece_count * whole->out_bytes);
}

/* `how` is NULL for a broadcast. */
static rankrun_status move_chunk(communicator *comm, const reduction *how, int root, char *data, size_t size_bytes)
{
    bool is_root = !how && root == control_block_global_rank(&comm->control_block, comm->rank);
    if (how || is_root)
        memcpy(communicator_slot(comm, ROUND_NEXT, comm->rank, size_bytes), data, size_bytes);
    rankrun_status status = communicator_sync(comm);
    if (status == RANKRUN_OK && comm->rank == 0) {
        status = how ? leader_allreduce(comm, how, size_bytes) : leader_broadcast(comm, root, size_bytes);
        if (status == RANKRUN_OK)
            memcpy(communicator_result_buffer(comm, ROUND_NEXT), internode_receive_buffer(), size_bytes);
    }
    if (status == RANKRUN_OK)
        status = communicator_sync(comm);
    if (status == RANKRUN_OK && !is_root)
        memcpy(data, communicator_result_buffer(comm, ROUND_LAST), size_bytes);
    return status;
}

static rankrun_status move_data(communicator *comm, const call *own, char *data)
{
    bool reduces = own->kind == CALL_ALLREDUCE;
    reduction how = {.in_bytes = 1};
    if (reduces)
        how = reduction_choose(comm->path, (rankrun_dtype)own->dtype, (rankrun_op)own->op, world_size_of(comm));
    size_t total_bytes = own->count * how.in_bytes;
    rankrun_status status = RANKRUN_OK;
    for (size_t done_bytes = 0; status == RANKRUN_OK && done_bytes < total_bytes; done_bytes += comm->slot_bytes)
        status = move_chunk(comm, reduces ? &how : NULL, own->root, data + done_bytes,
                            size_min(comm->slot_bytes, total_bytes - done_bytes));
    return status;
}

rankrun_status multi_node_run(communicator *comm, const call *own, char *data)
{
    rankrun_status status = comm->round == 0 ? mpi_check_launcher() : RANKRUN_OK;
    if (status == RANKRUN_OK)
        status = compare_calls(comm, own);
    if (status == RANKRUN_OK)
        status = move_data(comm, own, data);
    if (comm->is_aborted)
        internode_leave(comm);
    return status;
}
