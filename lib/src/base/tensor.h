/* A tensor's name, dtype and shape, and the limits on them. */
#pragma once

#include <stdbool.h>

#include "rankrun.h"

enum {
    TENSOR_MAX_DIMS = 32,
    TENSOR_MAX_COUNT = 1000000 /* in one bundle */
};

/* Lists of these are in strcmp() order of their names, with no name twice. */
typedef struct {
    const char *name;
    const int64_t *shape;
    uint64_t nbytes;
    rankrun_dtype dtype;
    int ndim;
    uint32_t owner; /* the index of the tensor whose memory it uses: its own, unless it is tied. Ties do not chain */
} tensor_info;

/* Checks an untrusted dtype and shape, and computes the size in bytes. The message does not name the tensor. */
rankrun_status tensor_measure(rankrun_dtype dtype, int ndim, const int64_t *shape, uint64_t *nbytes);

/* Whether the two have the same dtype and shape, as tied tensors must. */
bool tensor_can_tie(const tensor_info *a, const tensor_info *b);

/* The index of `name` in a sorted list, or -1. */
long tensor_find(const tensor_info *tensors, size_t count, const char *name);

/* Both take the exact spelling, and return false for any other. */
bool dtype_parse(const char *name, rankrun_dtype *dtype);
bool policy_parse(const char *name, rankrun_policy *policy);

/* Whether it is one of the four policies that a tensor can have, and so not RANKRUN_CONFIGURED. */
static inline bool policy_is_concrete(uint32_t policy)
{
    return policy >= RANKRUN_COW && policy <= RANKRUN_SHARED;
}
