/* The ranks of one node, as the collectives see them. They advance in numbered rounds: a round is a barrier that also
 * carries data, through buffers in shared memory.
 *
 * Every buffer exists twice, for odd and even rounds. A rank writes the next round's buffers, waits for the other ranks
 * to arrive, and then reads or overwrites what they wrote. Nobody reuses those buffers until the following round is
 * over, which cannot happen before this rank arrives at it. */
#pragma once

#include "collectives/call.h"
#include "collectives/reduce.h"
#include "collectives/spin_wait.h"
#include "ipc/control_block.h"

enum {
    /* Up to this many ranks, each polls the arrival flags of all the others, which moves the fewest cache lines. More
     * ranks increment one counter instead, which keeps the work linear. */
    COMMUNICATOR_SMALL_RANKS = 8
};

typedef enum {
    ABORT_NONE = 0,
    ABORT_RANK_GONE = 1,
    ABORT_INTERRUPTED = 2,
    ABORT_NO_MPI = 3,    /* with a message */
    ABORT_MPI_FAILED = 4 /* with a message, on the node where it failed */
} abort_cause;

/* Why the communicator was aborted. After that, every collective of the job fails. */
typedef struct {
    _Alignas(8) uint32_t cause; /* an abort_cause */
    int32_t rank;               /* the global rank that caused it */
} abort_reason;

typedef enum {
    ROUND_LAST = 0,
    ROUND_NEXT = 1
} which_round;

typedef struct {
    control_block control_block;
    struct communicator_area *area;
    char *buffers;
    size_t slot_bytes;
    size_t work_bytes;      /* what a rank copies in each round of the current collective */
    int rank, size;         /* on this node */
    uint32_t round;         /* the last that this rank arrived at */
    bool is_aborted;        /* this rank knows of the abort, and must write no more buffers */
    shared_address address; /* of the current collective's data; set before communicator_compare() */
    spin_wait spin_wait;
    vector_path path;
} communicator;

uint64_t communicator_area_bytes(int local_size);
void communicator_open(communicator *self, const control_block *shared, int local_rank);

/* What waiting ranks sleep on. It is notified when a round ends, a rank leaves, or the communicator is aborted. */
static inline futex_event *communicator_event(const communicator *self)
{
    return &self->control_block.header->changes;
}

/* Runs one round: waits until every rank has arrived. If it fails, the communicator is aborted. */
rankrun_status communicator_sync(communicator *self);

/* The same, as the first round of a collective: it also checks that all ranks made the same call, and that their data
 * does not overlap in shared memory. */
rankrun_status communicator_compare(communicator *self, const call *own, call_summary *result);

/* A rank's buffer for `size_bytes`, at most slot_bytes. A few bytes fit in the cache line of its arrival flag. */
char *communicator_slot(const communicator *self, which_round which, int local_rank, size_t size_bytes);

/* All the ranks' slots of the last round, from `offset_bytes` on. This rank's part is read from `own` instead. */
operands communicator_operands(const communicator *self, size_t size_bytes, size_t offset_bytes, const void *own);

/* A buffer of slot_bytes through which local rank 0 gives the others the result of an exchange between nodes. */
char *communicator_result_buffer(const communicator *self, which_round which);

/* Whether the next round can never end, because of an abort or a rank that has left. The latter causes an abort. */
bool communicator_must_abort(communicator *self);

/* Aborts the communicator for all ranks of the node; only the first reason is kept. For a cause with a message, it
 * stores this thread's last error. */
void communicator_abort(communicator *self, abort_reason why);
abort_reason communicator_abort_reason(const communicator *self);

/* Sets the error message for the abort's reason, and returns its status. */
rankrun_status communicator_abort_error(communicator *self);

/* Aborts with this rank as the cause, and returns communicator_abort_error(). */
rankrun_status communicator_fail(communicator *self, abort_cause cause);
