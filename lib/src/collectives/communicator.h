/* The ranks of a node move through numbered rounds together, and pass data from before a round to after it.
 *
 * Every buffer exists twice, for odd and even rounds. A rank fills the coming round's buffers, meets the others, and
 * reads what they filled, or answers in its place. Nobody fills those again until the next round is over, which takes
 * this rank's arrival. */
#pragma once

#include "collectives/call.h"
#include "collectives/reduce.h"
#include "collectives/spin_wait.h"
#include "ipc/control_block.h"

enum {
    /* Up to this many ranks each watch all the others, which takes the fewest transfers between caches. More ranks
     * count themselves in, which keeps the work linear. */
    COMMUNICATOR_SMALL_RANKS = 8
};

typedef enum {
    HALT_NONE = 0,
    HALT_GONE = 1,
    HALT_INTERRUPTED = 2,
    HALT_NO_MPI = 3,    /* with a message */
    HALT_MPI_FAILED = 4 /* with a message, on the node where it failed */
} halt_cause;

/* Why the job's collectives have ended for good. */
typedef struct {
    _Alignas(8) uint32_t cause; /* a halt_cause */
    int32_t rank;               /* in the whole job */
} halt;

typedef enum {
    ROUND_PAST = 0,
    ROUND_COMING = 1
} round_side;

typedef struct {
    control_block *control_block;
    struct communicator_area *area;
    char *buffers;
    size_t slot_bytes;
    size_t work_bytes;    /* what a rank copies in each round of the current collective */
    int rank, size;       /* on this node */
    uint32_t round;       /* the last that this rank arrived at */
    bool halted;          /* it must fill no more buffers */
    shared_address place; /* of the data of the current collective; set it before communicator_compare() */
    spin_wait spin_wait;
} communicator;

uint64_t communicator_area_bytes(int local_size);
void communicator_open(communicator *self, control_block *shared, int local_rank);

/* Waits until every rank has arrived. A failure is for good. */
rankrun_status communicator_sync(communicator *self);

/* The same, as the first round of a collective: it also compares the ranks' calls, and where their data lies. */
rankrun_status communicator_compare(communicator *self, const call *own, verdict *result);

/* A rank's own buffer, for `size_bytes` of at most slot_bytes. A few bytes share the line that announces its arrival.
 */
char *communicator_slot(const communicator *self, round_side side, int local_rank, size_t size_bytes);

/* All the ranks' slots of the past round, from `offset_bytes` on. This rank's part is read from `own` instead. */
operands communicator_operands(const communicator *self, size_t size_bytes, size_t offset_bytes, const void *own);

/* One more buffer of slot_bytes, which belongs to no rank. */
char *communicator_common(const communicator *self, round_side side);

/* Whether something keeps the coming round from ever ending. */
bool communicator_is_doomed(communicator *self);

/* Ends collectives on this node, unless they have ended. A cause with a message takes this thread's last error. */
void communicator_halt(communicator *self, halt why);
halt communicator_halt_reason(const communicator *self);

/* Returns the error that goes with the reason. */
rankrun_status communicator_report_halt(communicator *self);
