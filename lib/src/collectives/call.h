/* The arguments of a collective, and the check that all ranks passed the same. Both structs cross processes and
 * nodes. */
#pragma once

#include <stdbool.h>

#include "collectives/shared_address.h"
#include "rankrun.h"

typedef enum {
    CALL_BARRIER = 1,
    CALL_BROADCAST = 2,
    CALL_ALLREDUCE = 3
} call_kind;

typedef enum {
    DATA_USABLE = 0,
    DATA_NULL = 1,
    DATA_MISALIGNED = 2
} data_state;

/* One rank's call. It holds all that decides validity, so equal calls are all valid or all invalid. */
typedef struct {
    uint64_t count; /* of bytes, for a broadcast */
    uint16_t kind;  /* a call_kind */
    uint16_t data;  /* a data_state */
    int32_t root;
    int32_t dtype;
    int32_t op;
} call;

typedef enum {
    MISMATCH_NONE = 0,
    MISMATCH_CALL = 1,   /* `other` is the first call to differ from `first` */
    MISMATCH_OVERLAP = 2 /* the calls are equal, but two ranks' data overlaps in shared memory */
} mismatch_kind;

/* The calls of a group of ranks, reduced to the first rank's call and the first mismatch, if there is one. */
typedef struct {
    call first, other;
    int32_t first_rank, other_rank;
    int32_t rank_count; /* on the node */
    uint32_t mismatch;  /* a mismatch_kind */
} call_summary;

call call_broadcast(const void *data, size_t nbytes, int root);
call call_allreduce(const void *data, size_t count, rankrun_dtype dtype, rankrun_op op);

/* The size of the call's data. It means nothing if the call is invalid. */
uint64_t call_size_bytes(const call *self);

rankrun_status call_check(const call *self, int world_size);

/* Whether the result would be wrong if two ranks made this call with data at these addresses. */
bool call_conflicts(const call *self, shared_address a, shared_address b);

/* Adds one more rank's call. */
void call_summary_add(call_summary *self, const call *seen, int rank);

/* Adds the summary of one more node. */
void call_summary_merge(call_summary *self, const call_summary *node);

/* OK if the ranks agree on a valid call. A rank whose own call is invalid is told that first. */
rankrun_status call_summary_check(const call_summary *self, const call *own, int world_size);
