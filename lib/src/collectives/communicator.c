/* Rounds over the control block's collective area: arriving, waiting, and finding out that a round will never end. */
#include "collectives/communicator.h"

#include <stdio.h>

#include "base/error.h"
#include "base/size.h"

enum {
    LINE_PAIR_BYTES = 128, /* processors fetch cache lines in pairs */
    NOTE_DATA_BYTES = 32,
    PAGE_BYTES = 4096
};

#define SLOT_MAX_BYTES (128 * KIB)
#define SLOT_MIN_BYTES (16 * KIB)
#define SLOTS_BUDGET_BYTES (8 * MIB)

/* What one rank brings to one round. It is one cache line, but for `place`. */
typedef struct {
    _Alignas(LINE_PAIR_BYTES) _Atomic uint32_t round;
    uint32_t has_place;
    call call;
    char data[NOTE_DATA_BYTES];
    shared_address place;
} note;

/* The buffers follow it: for each parity, a slot for each rank and the common one. */
struct communicator_area {
    /* Read in every round, and seldom written. */
    _Atomic uint32_t sleepers;
    _Atomic halt halt;
    cpu_census cpus;
    char halt_message[1024];

    /* For large communicators. */
    _Alignas(LINE_PAIR_BYTES) _Atomic uint32_t arrivals;
    _Alignas(LINE_PAIR_BYTES) _Atomic uint32_t finished_round;
    verdict verdicts[2];

    note notes[][2];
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
    return size_round_up(sizeof(struct communicator_area) + (size_t)size * sizeof(note[2]), PAGE_BYTES);
}

uint64_t communicator_area_bytes(int local_size)
{
    return buffers_offset_bytes(local_size) + 2 * ((size_t)local_size + 1) * slot_bytes_of(local_size);
}

void communicator_open(communicator *self, control_block *shared, int local_rank)
{
    int size = shared->shape.local_size;
    *self = (communicator){
        .control_block = shared,
        .area = shared->collective_area,
        .buffers = (char *)shared->collective_area + buffers_offset_bytes(size),
        .slot_bytes = slot_bytes_of(size),
        .rank = local_rank,
        .size = size,
    };
    cpu_census_join(&self->area->cpus);
}

/* ---- Buffers ---- */

static note *note_of(const communicator *self, int local_rank, uint32_t round)
{
    return &self->area->notes[local_rank][round % 2];
}

char *communicator_slot(const communicator *self, round_side side, int local_rank, size_t size_bytes)
{
    uint32_t round = self->round + side;
    if (size_bytes <= NOTE_DATA_BYTES)
        return note_of(self, local_rank, round)->data;
    return self->buffers + (round % 2 * ((size_t)self->size + 1) + (size_t)local_rank) * self->slot_bytes;
}

char *communicator_common(const communicator *self, round_side side)
{
    return communicator_slot(self, side, self->size, self->slot_bytes);
}

operands communicator_operands(const communicator *self, size_t size_bytes, size_t offset_bytes, const void *own)
{
    return (operands){
        .first = communicator_slot(self, ROUND_PAST, 0, size_bytes) + offset_bytes,
        .stride_bytes = size_bytes <= NOTE_DATA_BYTES ? sizeof(note[2]) : self->slot_bytes,
        .count = self->size,
        .own_index = self->rank,
        .own = own,
    };
}

/* ---- Halting ---- */

halt communicator_halt_reason(const communicator *self)
{
    return atomic_load(&self->area->halt);
}

void communicator_halt(communicator *self, halt why)
{
    halt none = {0};
    /* Only local rank 0 talks to MPI, so the message has one writer. */
    if (why.cause >= HALT_NO_MPI && communicator_halt_reason(self).cause == HALT_NONE)
        snprintf(self->area->halt_message, sizeof self->area->halt_message, "%s", rankrun_last_error());
    if (atomic_compare_exchange_strong(&self->area->halt, &none, why))
        futex_event_notify(&self->control_block->header->news);
    self->halted = true;
}

rankrun_status communicator_report_halt(communicator *self)
{
    halt why = communicator_halt_reason(self);
    int culprit = why.rank - control_block_global_rank(self->control_block, 0);
    bool is_local = culprit >= 0 && culprit < self->size;
    self->halted = true;
    if (why.cause >= HALT_NO_MPI)
        return error_set(why.cause == HALT_NO_MPI ? RANKRUN_E_UNSUPPORTED : RANKRUN_E_SYSTEM, "%.*s",
                         (int)sizeof self->area->halt_message, self->area->halt_message);
    if (is_local && culprit == self->rank)
        return error_set(RANKRUN_E_INVALID, why.cause == HALT_GONE
                                                ? "rankrun_finalize() was called during a collective"
                                                : "an earlier collective was interrupted, so this job can run no more");

    /* An interrupted peer goes on record too, so that this rank's failure counts as a consequence. */
    if (is_local)
        control_block_report_gone(self->control_block, self->rank, culprit);
    else
        error_format("rank %d is gone: it has left the job on node %d", why.rank, why.rank / self->size);
    if (why.cause == HALT_INTERRUPTED)
        error_format("rank %d was interrupted in a collective, so this job can run no more", why.rank);
    return RANKRUN_E_PEER_GONE;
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
        if (peer != self->rank && atomic_load(&note_of(self, peer, round)->round) != round)
            return false;
    }
    return true;
}

/* A rank that was told of another's departure may have left because of it. */
static int first_to_leave(const communicator *self, int gone)
{
    for (int hops = 0; hops < self->size; hops++) {
        int missed = (int)atomic_load(&self->control_block->slots[gone].missed_peer) - 1;
        if (missed < 0 || missed >= self->size || !control_block_is_gone(self->control_block, missed))
            break;
        gone = missed;
    }
    return gone;
}

/* In a small communicator a rank's part is done when it arrives. In a large one it may die before it counts itself in
 * or ends the round, so it is needed until the round is over. */
static bool left_too_soon(const communicator *self, int peer, uint32_t round)
{
    if (!control_block_is_gone(self->control_block, peer))
        return false;
    if (is_small(self) && peer != self->rank) /* else another of this rank's threads has finalised */
        return atomic_load(&note_of(self, peer, round)->round) != round;
    return !round_is_over(self, round);
}

/* The first rank to find a departure records it, so the others name the same rank and need not search. */
static bool halt_is_due(communicator *self, uint32_t round)
{
    if (communicator_halt_reason(self).cause != HALT_NONE)
        return true;
    if (atomic_load(&self->control_block->header->departures) == 0)
        return false;
    for (int peer = 0; peer < self->size; peer++) {
        if (left_too_soon(self, peer, round)) {
            communicator_halt(
                self, (halt){HALT_GONE, control_block_global_rank(self->control_block, first_to_leave(self, peer))});
            return true;
        }
    }
    return false;
}

bool communicator_is_doomed(communicator *self)
{
    return halt_is_due(self, self->round + 1);
}

/* ---- Rounds ---- */

static rankrun_status sleep_until_over(communicator *self)
{
    futex_event *news = &self->control_block->header->news;
    for (;;) {
        uint32_t seen = futex_event_read(news);
        if (round_is_over(self, self->round))
            return RANKRUN_OK;
        /* The halt may belong to the next round, which a faster rank has reached in the meantime. */
        if (halt_is_due(self, self->round))
            return round_is_over(self, self->round) ? RANKRUN_OK : communicator_report_halt(self);
        rankrun_status status = futex_event_wait(news, seen, NO_DEADLINE);
        if (status != RANKRUN_OK) {
            communicator_halt(self,
                              (halt){HALT_INTERRUPTED, control_block_global_rank(self->control_block, self->rank)});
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
    /* Ringing a futex event writes to a line that all ranks share, so the last to arrive rings only for this count. */
    atomic_fetch_add(&self->area->sleepers, 1);
    rankrun_status status = sleep_until_over(self);
    atomic_fetch_sub(&self->area->sleepers, 1);
    return status;
}

/* For ranks that agree on the call. */
static void judge_places(const communicator *self, verdict *result)
{
    for (int second = 1; second < self->size; second++) {
        const note *later = note_of(self, second, self->round);
        for (int first = 0; later->has_place && first < second; first++) {
            const note *earlier = note_of(self, first, self->round);
            if (earlier->has_place && call_conflicts(&result->first, earlier->place, later->place)) {
                result->disputed = DISPUTE_MEMORY;
                result->first_rank = control_block_global_rank(self->control_block, first);
                result->other_rank = control_block_global_rank(self->control_block, second);
                return;
            }
        }
    }
}

static verdict judge_calls(const communicator *self)
{
    int first_rank = control_block_global_rank(self->control_block, 0);
    verdict result = {.first = note_of(self, 0, self->round)->call, .first_rank = first_rank, .rank_count = self->size};
    for (int peer = 1; peer < self->size; peer++)
        verdict_hear(&result, &note_of(self, peer, self->round)->call, first_rank + peer);
    if (!result.disputed)
        judge_places(self, &result);
    return result;
}

/* Returns whether this rank was the last. In a small communicator, several that arrive together may each be told so. */
static bool arrive(communicator *self, bool with_call)
{
    uint32_t round = ++self->round;
    if (is_small(self)) {
        atomic_store(&note_of(self, self->rank, round)->round, round);
        return round_is_over(self, round);
    }
    if (atomic_fetch_add(&self->area->arrivals, 1) + 1 != round * (uint32_t)self->size)
        return false;
    if (with_call)
        self->area->verdicts[round % 2] = judge_calls(self);
    atomic_store(&self->area->finished_round, round);
    return true;
}

static rankrun_status run_round(communicator *self, bool with_call)
{
    if (!arrive(self, with_call))
        return wait_until_over(self);
    if (atomic_load(&self->area->sleepers) > 0)
        futex_event_notify(&self->control_block->header->news);
    return RANKRUN_OK;
}

rankrun_status communicator_sync(communicator *self)
{
    return run_round(self, false);
}

rankrun_status communicator_compare(communicator *self, const call *own, verdict *result)
{
    note *coming = note_of(self, self->rank, self->round + 1);
    coming->call = *own;
    coming->has_place = self->place.inode != 0;
    if (coming->has_place)
        coming->place = self->place;
    self->work_bytes = size_min(call_size_bytes(own), self->slot_bytes);
    rankrun_status status = run_round(self, true);
    if (status == RANKRUN_OK)
        *result = is_small(self) ? judge_calls(self) : self->area->verdicts[self->round % 2];
    return status;
}
