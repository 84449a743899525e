/* The rounds of a node's ranks in shared memory: arriving, waiting, and aborting when a round can never end. */
#include "collectives/communicator.h"

#include <stdio.h>

#include "base/error.h"
#include "base/size.h"

enum {
    LINE_PAIR_BYTES = 128, /* processors fetch cache lines in pairs */
    INLINE_DATA_BYTES = 32,
    PAGE_BYTES = 4096
};

#define SLOT_MAX_BYTES (128 * KIB)
#define SLOT_MIN_BYTES (16 * KIB)
#define SLOTS_BUDGET_BYTES (8 * MIB)

/* What one rank publishes for one round. Writing `round` marks its arrival. All but `address` is one cache line. */
typedef struct {
    _Alignas(LINE_PAIR_BYTES) _Atomic uint32_t round;
    uint32_t is_shared;
    call call;
    char data[INLINE_DATA_BYTES];
    shared_address address;
} round_header;

/* The shared state. The buffers follow it: for odd and for even rounds, a slot for each rank and the result buffer. */
struct communicator_area {
    /* Read in every round, and seldom written. */
    _Atomic uint32_t sleepers;
    _Atomic abort_reason reason;
    cpu_union cpus;
    char abort_message[1024];

    /* For large communicators. */
    _Alignas(LINE_PAIR_BYTES) _Atomic uint32_t arrivals;
    _Alignas(LINE_PAIR_BYTES) _Atomic uint32_t finished_round;
    call_summary summaries[2];

    round_header headers[][2];
};

static size_t slot_bytes_of(int size)
{
    size_t slot_bytes = SLOT_MAX_BYTES;
    while (slot_bytes > SLOT_MIN_BYTES && slot_bytes * (size_t)size > SLOTS_BUDGET_BYTES)
        slot_bytes /= 2;
    return slot_bytes;
}

static size_t buffers_offset_bytes(int size)
{
    return size_round_up(sizeof(struct communicator_area) + (size_t)size * sizeof(round_header[2]), PAGE_BYTES);
}

uint64_t communicator_area_bytes(int local_size)
{
    return buffers_offset_bytes(local_size) + 2 * ((size_t)local_size + 1) * slot_bytes_of(local_size);
}

void communicator_open(communicator *self, const control_block *shared, int local_rank)
{
    int size = shared->shape.local_size;
    *self = (communicator){
        .control_block = *shared,
        .area = shared->collective_area,
        .buffers = (char *)shared->collective_area + buffers_offset_bytes(size),
        .slot_bytes = slot_bytes_of(size),
        .rank = local_rank,
        .size = size,
        .path = vector_path_best(),
    };
    cpu_union_add_own(&self->area->cpus);
}

/* ---- Buffers ---- */

static round_header *header_of(const communicator *self, int local_rank, uint32_t round)
{
    return &self->area->headers[local_rank][round % 2];
}

char *communicator_slot(const communicator *self, which_round which, int local_rank, size_t size_bytes)
{
    uint32_t round = self->round + which;
    if (size_bytes <= INLINE_DATA_BYTES)
        return header_of(self, local_rank, round)->data;
    return self->buffers + (round % 2 * ((size_t)self->size + 1) + (size_t)local_rank) * self->slot_bytes;
}

char *communicator_result_buffer(const communicator *self, which_round which)
{
    return communicator_slot(self, which, self->size, self->slot_bytes);
}

operands communicator_operands(const communicator *self, size_t size_bytes, size_t offset_bytes, const void *own)
{
    return (operands){
        .first = communicator_slot(self, ROUND_LAST, 0, size_bytes) + offset_bytes,
        .stride_bytes = size_bytes <= INLINE_DATA_BYTES ? sizeof(round_header[2]) : self->slot_bytes,
        .count = self->size,
        .own_index = self->rank,
        .own = own,
    };
}

/* ---- Aborting ---- */

abort_reason communicator_abort_reason(const communicator *self)
{
    return atomic_load(&self->area->reason);
}

void communicator_abort(communicator *self, abort_reason why)
{
    abort_reason none = {0};
    /* Only local rank 0 talks to MPI, so the message has one writer. */
    if (why.cause >= ABORT_NO_MPI && communicator_abort_reason(self).cause == ABORT_NONE)
        snprintf(self->area->abort_message, sizeof self->area->abort_message, "%s", rankrun_last_error());
    if (atomic_compare_exchange_strong(&self->area->reason, &none, why))
        futex_event_notify(communicator_event(self));
    self->is_aborted = true;
}

rankrun_status communicator_abort_error(communicator *self)
{
    abort_reason why = communicator_abort_reason(self);
    int local_rank = why.rank - control_block_global_rank(&self->control_block, 0);
    bool is_local = local_rank >= 0 && local_rank < self->size;
    self->is_aborted = true;
    if (why.cause >= ABORT_NO_MPI)
        return error_set(why.cause == ABORT_NO_MPI ? RANKRUN_E_UNSUPPORTED : RANKRUN_E_SYSTEM, "%.*s",
                         (int)sizeof self->area->abort_message, self->area->abort_message);
    if (is_local && local_rank == self->rank)
        return error_set(RANKRUN_E_INVALID, why.cause == ABORT_RANK_GONE
                                                ? "rankrun_finalize() was called during a collective"
                                                : "an earlier collective was interrupted, so this job can run no more");

    /* An interrupted peer is recorded as gone too, so that the launcher does not blame this rank for failing. */
    if (is_local)
        control_block_report_gone(&self->control_block, self->rank, local_rank);
    else
        error_format("rank %d is gone: it has left the job on node %d", why.rank, why.rank / self->size);
    if (why.cause == ABORT_INTERRUPTED)
        error_format("rank %d was interrupted in a collective, so this job can run no more", why.rank);
    return RANKRUN_E_PEER_GONE;
}

rankrun_status communicator_fail(communicator *self, abort_cause cause)
{
    communicator_abort(self, (abort_reason){cause, control_block_global_rank(&self->control_block, self->rank)});
    return communicator_abort_error(self);
}

static bool is_small(const communicator *self)
{
    return self->size <= COMMUNICATOR_SMALL_RANKS;
}

static bool round_is_over(const communicator *self, uint32_t round)
{
    if (!is_small(self))
        return atomic_load(&self->area->finished_round) == round;
    for (int peer = 0; peer < self->size; peer++) {
        if (peer != self->rank && atomic_load(&header_of(self, peer, round)->round) != round)
            return false;
    }
    return true;
}

/* Follows the chain of ranks that left after being told that another had, back to the first. */
static int first_to_leave(const communicator *self, int gone)
{
    for (int hops = 0; hops < self->size; hops++) {
        int missed = (int)atomic_load(&self->control_block.slots[gone].missed_peer) - 1;
        if (missed < 0 || missed >= self->size || !control_block_is_gone(&self->control_block, missed))
            break;
        gone = missed;
    }
    return gone;
}

/* In a small communicator a rank's part is done when it arrives. In a large one it may die before it increments the
 * counter or, as the last to arrive, marks the round as finished; so it is needed until the round is over. */
static bool left_before_its_part(const communicator *self, int peer, uint32_t round)
{
    if (!control_block_is_gone(&self->control_block, peer))
        return false;
    if (is_small(self) && peer != self->rank) /* else another of this rank's threads has finalised */
        return atomic_load(&header_of(self, peer, round)->round) != round;
    return !round_is_over(self, round);
}

/* The first rank to notice a departure aborts the communicator, so the others name the same rank without searching. */
static bool must_abort(communicator *self, uint32_t round)
{
    if (communicator_abort_reason(self).cause != ABORT_NONE)
        return true;
    if (atomic_load(&self->control_block.header->departures) == 0)
        return false;
    for (int peer = 0; peer < self->size; peer++) {
        if (left_before_its_part(self, peer, round)) {
            communicator_abort(
                self, (abort_reason){ABORT_RANK_GONE,
                                     control_block_global_rank(&self->control_block, first_to_leave(self, peer))});
            return true;
        }
    }
    return false;
}

bool communicator_must_abort(communicator *self)
{
    return must_abort(self, self->round + 1);
}

/* ---- Rounds ---- */

static rankrun_status sleep_until_over(communicator *self)
{
    futex_event *event = communicator_event(self);
    for (;;) {
        uint32_t seen = futex_event_read(event);
        if (round_is_over(self, self->round))
            return RANKRUN_OK;
        /* The abort may belong to the next round, which a faster rank has reached in the meantime. */
        if (must_abort(self, self->round))
            return round_is_over(self, self->round) ? RANKRUN_OK : communicator_abort_error(self);
        rankrun_status status = futex_event_wait(event, seen, NO_DEADLINE);
        if (status != RANKRUN_OK) {
            communicator_abort(
                self, (abort_reason){ABORT_INTERRUPTED, control_block_global_rank(&self->control_block, self->rank)});
            return status;
        }
    }
}

static rankrun_status wait_until_over(communicator *self)
{
    spin_wait_begin(&self->spin_wait, &self->area->cpus, self->size, self->work_bytes);
    while (spin_wait_once(&self->spin_wait)) {
        if (round_is_over(self, self->round)) {
            spin_wait_succeeded(&self->spin_wait);
            return RANKRUN_OK;
        }
    }
    /* A notification writes to a cache line that all ranks share, so the last to arrive sends one only if this count
     * says that somebody sleeps. */
    atomic_fetch_add(&self->area->sleepers, 1);
    rankrun_status status = sleep_until_over(self);
    atomic_fetch_sub(&self->area->sleepers, 1);
    return status;
}

/* Looks for two ranks whose data overlaps in shared memory. All ranks must have made the same call. */
static void find_overlap(const communicator *self, call_summary *result)
{
    for (int second = 1; second < self->size; second++) {
        const round_header *later = header_of(self, second, self->round);
        for (int first = 0; later->is_shared && first < second; first++) {
            const round_header *earlier = header_of(self, first, self->round);
            if (earlier->is_shared && call_conflicts(&result->first, earlier->address, later->address)) {
                result->mismatch = MISMATCH_OVERLAP;
                result->first_rank = control_block_global_rank(&self->control_block, first);
                result->other_rank = control_block_global_rank(&self->control_block, second);
                return;
            }
        }
    }
}

static call_summary summarise_calls(const communicator *self)
{
    int first_rank = control_block_global_rank(&self->control_block, 0);
    call_summary result = {
        .first = header_of(self, 0, self->round)->call, .first_rank = first_rank, .rank_count = self->size};
    for (int peer = 1; peer < self->size; peer++)
        call_summary_add(&result, &header_of(self, peer, self->round)->call, first_rank + peer);
    if (!result.mismatch)
        find_overlap(self, &result);
    return result;
}

/* Returns whether this rank was the last. In a small communicator, several that arrive together may each be told so. */
static bool arrive(communicator *self, bool with_call)
{
    uint32_t round = ++self->round;
    if (is_small(self)) {
        atomic_store(&header_of(self, self->rank, round)->round, round);
        return round_is_over(self, round);
    }
    if (atomic_fetch_add(&self->area->arrivals, 1) + 1 != round * (uint32_t)self->size)
        return false;
    if (with_call)
        self->area->summaries[round % 2] = summarise_calls(self);
    atomic_store(&self->area->finished_round, round);
    return true;
}

static rankrun_status run_round(communicator *self, bool with_call)
{
    if (!arrive(self, with_call))
        return wait_until_over(self);
    if (atomic_load(&self->area->sleepers) > 0)
        futex_event_notify(communicator_event(self));
    return RANKRUN_OK;
}

rankrun_status communicator_sync(communicator *self)
{
    return run_round(self, false);
}

rankrun_status communicator_compare(communicator *self, const call *own, call_summary *result)
{
    round_header *next = header_of(self, self->rank, self->round + 1);
    next->call = *own;
    next->is_shared = self->address.inode != 0;
    if (next->is_shared)
        next->address = self->address;
    self->work_bytes = size_min(call_size_bytes(own), self->slot_bytes);
    rankrun_status status = run_round(self, true);
    if (status == RANKRUN_OK)
        *result = is_small(self) ? summarise_calls(self) : self->area->summaries[self->round % 2];
    return status;
}
