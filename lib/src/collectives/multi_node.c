/* Collectives across nodes. Each step takes two rounds of the node's communicator; between them local rank 0, the
 * leader, deals with the other leaders and puts the outcome in the common buffer.
 *
 * Data is dealt out so that each leader has one piece of it, and then gathered. So each element is finished on one
 * node, and what a node sends does not grow with the number of nodes. */
#include "collectives/multi_node.h"

#include <string.h>

#include "base/error.h"
#include "base/size.h"
#include "collectives/internode.h"
#include "collectives/mpi_loader.h"

static int node_count_of(const communicator *ranks)
{
    return ranks->control_block->shape.node_count;
}

static int world_size_of(const communicator *ranks)
{
    return node_count_of(ranks) * ranks->size;
}

/* Pieces are all of one size, so the last ones may end in padding. */
static size_t piece_count_of(const communicator *ranks, size_t count)
{
    size_t node_count = (size_t)node_count_of(ranks);
    return (count + node_count - 1) / node_count;
}

static rankrun_status lead_agreement(communicator *ranks, const verdict *local)
{
    memcpy(internode_send_buffer(), local, sizeof *local);
    rankrun_status status = internode_all_gather(ranks, sizeof *local);
    if (status != RANKRUN_OK)
        return status;
    const verdict *nodes = (const verdict *)internode_receive_buffer();
    verdict all = nodes[0];
    for (int node = 1; node < node_count_of(ranks); node++)
        verdict_merge(&all, &nodes[node]);
    for (int node = 0; node < node_count_of(ranks); node++) {
        if (nodes[node].rank_count != ranks->size) {
            error_format("node %d has %d ranks, but this one has %d; give every node the same number", node,
                         nodes[node].rank_count, ranks->size);
            communicator_halt(ranks, (halt){HALT_NO_MPI, control_block_global_rank(ranks->control_block, 0)});
            return communicator_report_halt(ranks);
        }
    }
    memcpy(communicator_common(ranks, ROUND_COMING), &all, sizeof all);
    return RANKRUN_OK;
}

static rankrun_status agree(communicator *ranks, const call *own)
{
    verdict local;
    /* MPI starts first, so that the other nodes can be told if this one's ranks fail to meet. */
    rankrun_status status = ranks->rank == 0 ? internode_open(ranks) : RANKRUN_OK;
    if (status == RANKRUN_OK)
        status = communicator_compare(ranks, own, &local);
    if (status == RANKRUN_OK && ranks->rank == 0)
        status = lead_agreement(ranks, &local);
    if (status == RANKRUN_OK)
        status = communicator_sync(ranks);
    if (status != RANKRUN_OK)
        return status;
    return verdict_check((const verdict *)communicator_common(ranks, ROUND_PAST), own, world_size_of(ranks));
}

static rankrun_status lead_broadcast(communicator *ranks, int root, size_t size_bytes)
{
    int source = root / ranks->size;
    size_t piece_bytes = piece_count_of(ranks, size_bytes);
    if (source == ranks->control_block->shape.node_rank)
        memcpy(internode_send_buffer(), communicator_slot(ranks, ROUND_PAST, root % ranks->size, size_bytes),
               size_bytes);
    rankrun_status status = internode_all_to_all(ranks, piece_bytes, source);
    if (status != RANKRUN_OK)
        return status;
    memcpy(internode_send_buffer(), internode_receive_buffer() + (size_t)source * piece_bytes, piece_bytes);
    return internode_all_gather(ranks, piece_bytes);
}

static rankrun_status lead_allreduce(communicator *ranks, const reduction *whole, size_t size_bytes)
{
    reduction first = reduction_first_stage(*whole), last = reduction_last_stage(*whole);
    size_t count = size_bytes / whole->in_bytes, piece_count = piece_count_of(ranks, count);
    operands local = communicator_operands(ranks, size_bytes, 0, NULL);
    reduction_run(&first, &local, internode_send_buffer(), count);
    rankrun_status status = internode_all_to_all(ranks, piece_count * whole->wide_bytes, EVERY_NODE);
    if (status != RANKRUN_OK)
        return status;
    operands partials = {internode_receive_buffer(), piece_count * whole->wide_bytes, .count = node_count_of(ranks)};
    reduction_run(&last, &partials, internode_send_buffer(), piece_count);
    return internode_all_gather(ranks, piece_count * whole->out_bytes);
}

/* `how` is NULL for a broadcast. */
static rankrun_status move_chunk(communicator *ranks, const reduction *how, int root, char *data, size_t size_bytes)
{
    bool is_root = !how && root == control_block_global_rank(ranks->control_block, ranks->rank);
    if (how || is_root)
        memcpy(communicator_slot(ranks, ROUND_COMING, ranks->rank, size_bytes), data, size_bytes);
    rankrun_status status = communicator_sync(ranks);
    if (status == RANKRUN_OK && ranks->rank == 0) {
        status = how ? lead_allreduce(ranks, how, size_bytes) : lead_broadcast(ranks, root, size_bytes);
        if (status == RANKRUN_OK)
            memcpy(communicator_common(ranks, ROUND_COMING), internode_receive_buffer(), size_bytes);
    }
    if (status == RANKRUN_OK)
        status = communicator_sync(ranks);
    if (status == RANKRUN_OK && !is_root)
        memcpy(data, communicator_common(ranks, ROUND_PAST), size_bytes);
    return status;
}

static rankrun_status move_data(communicator *ranks, vector_path path, const call *own, char *data)
{
    bool reduces = own->kind == CALL_ALLREDUCE;
    reduction how = {.in_bytes = 1};
    if (reduces)
        how = reduction_choose(path, (rankrun_dtype)own->dtype, (rankrun_op)own->op, world_size_of(ranks));
    size_t total_bytes = own->count * how.in_bytes;
    rankrun_status status = RANKRUN_OK;
    for (size_t done_bytes = 0; status == RANKRUN_OK && done_bytes < total_bytes; done_bytes += ranks->slot_bytes)
        status = move_chunk(ranks, reduces ? &how : NULL, own->root, data + done_bytes,
                            size_min(ranks->slot_bytes, total_bytes - done_bytes));
    return status;
}

rankrun_status multi_node_run(communicator *ranks, vector_path path, const call *own, char *data)
{
    rankrun_status status = ranks->round == 0 ? mpi_check_launcher() : RANKRUN_OK;
    if (status == RANKRUN_OK)
        status = agree(ranks, own);
    if (status == RANKRUN_OK)
        status = move_data(ranks, path, own, data);
    if (ranks->halted)
        internode_leave(ranks);
    return status;
}
