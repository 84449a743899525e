/* Rules out, 64 names at a time, those that lack some of a pattern's literal text. */
#pragma once

#include "launcher_api/tensors.h"

enum {
    FILTER_BLOCK_NAMES = 64,
    FILTER_QUERY_ROWS = 24
};

/* All zeros is a filter that lets every name through. */
typedef struct {
    uint64_t *rows;
    size_t block_count;
} name_filter;

/* The rows in which a name that matches must have its bit. */
typedef struct {
    const uint64_t *rows[FILTER_QUERY_ROWS];
    size_t row_count;
} name_query;

rankrun_status name_filter_build(const tensor_info *tensors, size_t count, name_filter *result);
void name_filter_free(name_filter *self);

name_query name_filter_query(const name_filter *self, const char *pattern);

/* Bit i is clear if name number `block` * FILTER_BLOCK_NAMES + i cannot match. */
static inline uint64_t name_query_block(const name_query *self, size_t block)
{
    uint64_t candidates = UINT64_MAX;
    for (size_t i = 0; i < self->row_count && candidates; i++)
        candidates &= self->rows[i][block];
    return candidates;
}
