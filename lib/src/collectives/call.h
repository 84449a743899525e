/* What a rank asked for, and whether every rank asked for the same. Both travel between processes and nodes. */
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

/* It holds all that decides whether a call is valid, so ranks that agree are all right or all wrong. */
typedef struct {
    uint64_t count; /* of bytes, for a broadcast */
    uint16_t kind;  /* a call_kind */
    uint16_t data;  /* a data_state */
    int32_t root;
    int32_t dtype;
    int32_t op;
} call;

typedef enum {
    DISPUTE_NONE = 0,
    DISPUTE_CALL = 1,  /* `other` is the first call to differ from `first` */
    DISPUTE_MEMORY = 2 /* the calls agree, but the two ranks would spoil each other's data */
} dispute;

/* The call of the first rank of a group, and what keeps the group from making it, if anything does. */
typedef struct {
    call first, other;
    int32_t first_rank, other_rank;
    int32_t rank_count; /* on the node */
    uint32_t disputed;  /* a dispute */
} verdict;

call call_broadcast(const void *data, size_t nbytes, int root);
call call_allreduce(const void *data, size_t count, rankrun_dtype dtype, rankrun_op op);

/* The size of the call's data. It means nothing if the call is invalid. */
uint64_t call_size_bytes(const call *self);

rankrun_status call_check(const call *self, int world_size);

/* Whether the result would be wrong if two ranks made this call with data at these places. */
bool call_conflicts(const call *self, shared_address a, shared_address b);

/* Adds one more rank's call. */
void verdict_hear(verdict *self, const call *seen, int rank);

/* Adds the verdict of one more node. */
void verdict_merge(verdict *self, const verdict *node);

/* OK if the ranks agree on a valid call. A rank whose own call is invalid is told that first. */
rankrun_status verdict_check(const verdict *self, const call *own, int world_size);
