/* Broadcast and allreduce within a node. Data moves a slot at a time, so that it stays in the caches. The first slot
 * travels in the round that compares the calls, so a small collective takes one round. */
#include "collectives/single_node.h"

#include <string.h>

#include "base/size.h"

enum {
    LINE_BYTES = 64,
    /* Up to this much data over all ranks, each rank reduces all of it, which saves a second round. */
    REDUCE_ALL_BYTES = 32 * 1024,
    /* The least that one rank reduces. Reading every rank's slot for less costs more than it saves. */
    PIECE_MIN_BYTES = 2048
};

static rankrun_status compare_calls(communicator *comm, const call *own)
{
    call_summary calls;
    rankrun_status status = communicator_compare(comm, own, &calls);
    return status == RANKRUN_OK && calls.mismatch ? call_summary_check(&calls, own, comm->size) : status;
}

static rankrun_status broadcast(communicator *comm, const call *own, char *data)
{
    for (size_t done_bytes = 0; done_bytes < own->count; done_bytes += comm->slot_bytes) {
        size_t size_bytes = size_min(comm->slot_bytes, own->count - done_bytes);
        if (comm->rank == own->root)
            memcpy(communicator_slot(comm, ROUND_NEXT, own->root, size_bytes), data + done_bytes, size_bytes);
        rankrun_status status = done_bytes == 0 ? compare_calls(comm, own) : communicator_sync(comm);
        if (status != RANKRUN_OK)
            return status;
        if (comm->rank != own->root)
            memcpy(data + done_bytes, communicator_slot(comm, ROUND_LAST, own->root, size_bytes), size_bytes);
    }
    return RANKRUN_OK;
}

static rankrun_status allreduce_at_once(communicator *comm, const reduction *how, const call *own, char *data)
{
    size_t size_bytes = own->count * how->in_bytes;
    memcpy(communicator_slot(comm, ROUND_NEXT, comm->rank, size_bytes), data, size_bytes);
    rankrun_status status = compare_calls(comm, own);
    if (status == RANKRUN_OK) {
        operands from = communicator_operands(comm, size_bytes, 0, data);
        reduction_run(how, &from, data, own->count);
    }
    return status;
}

/* Up to a slot of the caller's data. This rank reduces the piece [start_bytes, end_bytes) of it, which may be empty. */
typedef struct {
    char *data;
    size_t size_bytes, start_bytes, end_bytes;
} chunk;

static chunk chunk_at(const communicator *comm, char *data, size_t left_bytes)
{
    size_t size_bytes = size_min(comm->slot_bytes, left_bytes), rank_count = (size_t)comm->size;
    size_t piece_bytes =
        size_max(size_round_up((size_bytes + rank_count - 1) / rank_count, LINE_BYTES), PIECE_MIN_BYTES);
    size_t start_bytes = size_min((size_t)comm->rank * piece_bytes, size_bytes);
    return (chunk){data, size_bytes, start_bytes, size_min(start_bytes + piece_bytes, size_bytes)};
}

static void copy_others_pieces(char *to, const char *from, const chunk *part)
{
    memcpy(to, from, part->start_bytes);
    memcpy(to + part->end_bytes, from + part->end_bytes, part->size_bytes - part->end_bytes);
}

/* The result replaces each rank's operand, whose lines are in this rank's cache by then. A buffer of its own would
 * double the lines that move between caches. */
static void reduce_own_piece(communicator *comm, const reduction *how, const chunk *part)
{
    char *own = part->data + part->start_bytes;
    size_t piece_bytes = part->end_bytes - part->start_bytes;
    operands from = communicator_operands(comm, part->size_bytes, part->start_bytes, own);
    reduction_run(how, &from, own, piece_bytes / how->in_bytes);
    for (int peer = 0; piece_bytes > 0 && peer < comm->size; peer++) {
        if (peer != comm->rank)
            memcpy(communicator_slot(comm, ROUND_LAST, peer, part->size_bytes) + part->start_bytes, own, piece_bytes);
    }
}

/* A pipelined reduce-scatter and allgather. Each round carries two chunks: the operands of one, and the result of the
 * one before, which the other ranks wrote into this rank's slot of the next round. */
static rankrun_status allreduce_in_pieces(communicator *comm, const reduction *how, const call *own, char *data)
{
    size_t total_bytes = own->count * how->in_bytes;
    chunk reduced = {0};
    for (size_t done_bytes = 0;; done_bytes += reduced.size_bytes) {
        chunk offered = chunk_at(comm, data + done_bytes, total_bytes - done_bytes);
        copy_others_pieces(communicator_slot(comm, ROUND_NEXT, comm->rank, offered.size_bytes), offered.data, &offered);
        rankrun_status status = done_bytes == 0 ? compare_calls(comm, own) : communicator_sync(comm);
        if (status != RANKRUN_OK)
            return status;
        if (reduced.data)
            copy_others_pieces(reduced.data, communicator_slot(comm, ROUND_NEXT, comm->rank, reduced.size_bytes),
                               &reduced);
        if (offered.size_bytes == 0)
            return RANKRUN_OK;
        reduce_own_piece(comm, how, &offered);
        reduced = offered;
    }
}

rankrun_status single_node_run(communicator *comm, const call *own, char *data)
{
    rankrun_status validity = call_check(own, comm->size);
    if (comm->size == 1)
        return validity;
    if (validity != RANKRUN_OK || own->count == 0) {
        rankrun_status status = compare_calls(comm, own);
        return status == RANKRUN_OK ? validity : status;
    }
    if (own->kind == CALL_BROADCAST)
        return broadcast(comm, own, data);

    reduction how = reduction_choose(comm->path, (rankrun_dtype)own->dtype, (rankrun_op)own->op, comm->size);
    if (comm->size <= COMMUNICATOR_SMALL_RANKS && own->count * how.in_bytes <= REDUCE_ALL_BYTES / (unsigned)comm->size)
        return allreduce_at_once(comm, &how, own, data);
    return allreduce_in_pieces(comm, &how, own, data);
}
