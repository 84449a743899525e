/* The arithmetic of allreduce. Its results depend on the operands and their order alone: not on the processor, on how
 * the elements are divided between calls, or on the caller's floating-point modes. */
#pragma once

#include <stdbool.h>

#include "rankrun.h"

enum {
    REDUCE_MAX_OPERANDS = 1 << 16
};

typedef enum {
    VECTORS_PORTABLE,
    VECTORS_AVX2,
    VECTORS_AVX512
} vector_path;

/* Operands are widened, combined in pairs, divided and narrowed. A step that is NULL is left out. */
typedef struct {
    size_t in_bytes, wide_bytes, out_bytes; /* of one element */
    void (*widen)(void *out, const void *in, size_t count);
    void (*combine)(void *out, const void *left, const void *right, size_t count);
    void (*divide)(void *values, int divisor, size_t count);
    void (*narrow)(void *out, const void *in, size_t count);
    int divisor;
} reduction;

/* Arrays that lie `stride_bytes` apart, except that number `own_index` is at `own` unless that is NULL. */
typedef struct {
    const char *first;
    size_t stride_bytes;
    int count;
    int own_index;
    const void *own;
} operands;

/* The widest instruction set that this processor supports. It supports the narrower ones too. */
vector_path vector_path_best(void);

bool reduction_supports(rankrun_dtype dtype);

/* `dtype` and `op` must be valid. */
reduction reduction_choose(vector_path path, rankrun_dtype dtype, rankrun_op op, int world_size);

/* The same in two stages: one gives a node's partial result, still wide, and the other finishes from those. */
reduction reduction_first_stage(reduction whole);
reduction reduction_last_stage(reduction whole);

/* Combines neighbours, then neighbouring pairs, and so on: ((0 + 1) + (2 + 3)) + 4. `out` may be an operand, if their
 * elements are of one size. */
void reduction_run(const reduction *self, const operands *from, void *out, size_t count);
