/* A bit-sliced signature index. Each run of three bytes hashes to a row, which has a bit set for each name that has
 * such a run. A name's NUL counts as its last byte. */
#include "layout/name_filter.h"

#include <stdlib.h>
#include <string.h>

#include "launcher_api/tensors.h"

enum {
    ROW_BITS = 9,
    ROW_COUNT = 1 << ROW_BITS
};

static size_t row_of(const char *text)
{
    const unsigned char *bytes = (const unsigned char *)text;
    uint32_t trigram = (uint32_t)(bytes[0] << 16 | bytes[1] << 8 | bytes[2]);
    return trigram * 0x9e3779b1U >> (32 - ROW_BITS);
}

rankrun_status name_filter_build(const tensor_info *tensors, size_t count, name_filter *result)
{
    size_t block_count = count / FILTER_BLOCK_NAMES + 1;
    *result = (name_filter){calloc(block_count, ROW_COUNT * sizeof(uint64_t)), block_count};
    if (!result->rows)
        return error_no_memory();
    for (size_t first = 0; first < count; first += FILTER_BLOCK_NAMES) {
        uint64_t column[ROW_COUNT] = {0};
        for (size_t i = 0; i < size_min(FILTER_BLOCK_NAMES, count - first); i++) {
            for (const char *at = tensors[first + i].name; at[0] && at[1]; at++)
                column[row_of(at)] |= (uint64_t)1 << i;
        }
        for (size_t row = 0; row < ROW_COUNT; row++)
            result->rows[row * block_count + first / FILTER_BLOCK_NAMES] = column[row];
    }
    return RANKRUN_OK;
}

void name_filter_free(name_filter *self)
{
    free(self->rows);
    *self = (name_filter){0};
}

name_query name_filter_query(const name_filter *self, const char *pattern)
{
    name_query query = {0};
    /* Brackets nest and escape in intricate ways, but none reaches past the last "]". */
    const char *opening = strchr(pattern, '['), *closing = strrchr(pattern, ']');
    /* The names that start as the pattern does are found by their order. */
    for (const char *at = pattern + rules_literal_bytes(pattern); self->rows && at[0] && at[1]; at++) {
        bool is_in_brackets = opening && closing && at >= opening && at <= closing;
        bool is_literal = rules_literal_bytes((char[]){at[0], at[1], at[2], '\0'}) == (at[2] ? 3U : 2U);
        if (is_literal && !is_in_brackets && query.row_count < FILTER_QUERY_ROWS)
            query.rows[query.row_count++] = self->rows + row_of(at) * self->block_count;
    }
    return query;
}
