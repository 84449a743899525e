/* Every vector path gives the bits of an independent reference. */
#include <fenv.h>
#include <stdlib.h>

#include "base/scoped.h"
#include "collectives/reduce.h"
#include "reduce_reference.h"
#include "support/harness.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

enum {
    PATH_COUNT = 3,
    ROW_COUNT = 1500, /* more than a tile of any dtype */
    MAX_ROWS = 37
};

static uint64_t rows[MAX_ROWS][ROW_COUNT], result[ROW_COUNT];

static vector_path path_or_skip(int number)
{
    if (number > (int)vector_path_best())
        test_skip("this processor lacks those vector instructions");
    return (vector_path)number;
}

static operands rows_of_samples(rankrun_dtype dtype, int ranks)
{
    for (int rank = 0; rank < ranks; rank++)
        sample_fill(rows[rank], ROW_COUNT, dtype, rank);
    return (operands){.first = (const char *)rows, .stride_bytes = sizeof rows[0], .count = ranks};
}

TEST_EACH(every_dtype_and_op_matches_the_reference, PATH_COUNT)
{
    vector_path path = path_or_skip(_i);
    const int rank_counts[] = {2, 3, 4, 5, 6, 7, 8, MAX_ROWS};
    for (int kind = 0; kind < DTYPE_COUNT * OP_COUNT; kind++) {
        rankrun_dtype dtype = all_dtypes[kind / OP_COUNT];
        rankrun_op op = all_ops[kind % OP_COUNT];
        for (size_t i = 0; i < COUNT_OF(rank_counts); i++) {
            operands from = rows_of_samples(dtype, rank_counts[i]);
            reduction how = reduction_choose(path, dtype, op, from.count);
            reduction_run(&how, &from, result, ROW_COUNT);
            ck_assert_msg(sample_is_reduced(result, ROW_COUNT, dtype, op, from.count), "%s, op %d, %d ranks",
                          rankrun_dtype_name(dtype), op, from.count);
        }
    }
}

TEST_EACH(any_length_is_reduced_in_place_and_nothing_after_it_is_written, PATH_COUNT)
{
    vector_path path = path_or_skip(_i);
    for (int kind = 0; kind < DTYPE_COUNT * 70; kind++) {
        rankrun_dtype dtype = all_dtypes[kind % DTYPE_COUNT];
        size_t count = (size_t)kind / DTYPE_COUNT;
        operands from = rows_of_samples(dtype, 2 + (int)count % 3);
        from.own_index = (int)count % from.count;
        from.own = memcpy(result, rows[from.own_index], sizeof result);
        memset(rows[from.own_index], 0, sizeof result);
        reduction how = reduction_choose(path, dtype, RANKRUN_SUM, from.count);
        reduction_run(&how, &from, result, count);
        ck_assert(sample_is_reduced(result, count, dtype, RANKRUN_SUM, from.count));
        ck_assert_uint_eq(element_get(result, dtype, count), sample_element(dtype, from.own_index, count));
    }
}

/* The average of neighbours is a tie in rounding, at every exponent. */
TEST_EACH(every_16_bit_value_is_converted_and_rounded_exactly, 2 * PATH_COUNT)
{
    static uint16_t halves[2][1 << 16], out[1 << 16];
    vector_path path = path_or_skip(_i / 2);
    rankrun_dtype dtype = _i % 2 ? RANKRUN_F16 : RANKRUN_BF16;
    const unsigned distances[] = {0, 1, 0x8001, 0x0555, 0x2c03};
    for (size_t pass = 0; pass < 2 * COUNT_OF(distances); pass++) {
        rankrun_op op = pass % 2 ? RANKRUN_AVG : RANKRUN_SUM;
        for (unsigned bits = 0; bits < COUNT_OF(out); bits++) {
            halves[0][bits] = (uint16_t)bits;
            halves[1][bits] = (uint16_t)(bits + distances[pass / 2]);
        }
        reduction how = reduction_choose(path, dtype, op, 2);
        operands from = {.first = (const char *)halves, .stride_bytes = sizeof halves[0], .count = 2};
        reduction_run(&how, &from, out, COUNT_OF(out));
        for (size_t i = 0; i < COUNT_OF(out); i++) {
            if (out[i] != reference_element((uint64_t[]){halves[0][i], halves[1][i]}, 2, dtype, op))
                ck_abort_msg("op %d of %#x and %#x gave %#x", op, halves[0][i], halves[1][i], out[i]);
        }
    }
}

TEST_EACH(edge_cases_are_as_documented, PATH_COUNT)
{
    static const struct {
        rankrun_dtype dtype;
        rankrun_op op;
        uint64_t a, b, expected;
    } cases[] = {
        {RANKRUN_F32, RANKRUN_MIN, 0x00000000, 0x80000000, 0x80000000}, /* -0 is less than +0 */
        {RANKRUN_F32, RANKRUN_MAX, 0x80000000, 0x00000000, 0x00000000},
        {RANKRUN_F32, RANKRUN_SUM, 0x80000000, 0x80000000, 0x80000000},
        {RANKRUN_F32, RANKRUN_MAX, 0x3f800000, 0xff800123, 0x7fc00000}, /* there is one NaN, and it wins */
        {RANKRUN_F32, RANKRUN_SUM, 0x7f800000, 0xff800000, 0x7fc00000},
        {RANKRUN_F16, RANKRUN_SUM, 0x7bff, 0x7bff, 0x7c00}, /* 65504 twice overflows, but not in an average */
        {RANKRUN_F16, RANKRUN_AVG, 0x7bff, 0x7bff, 0x7bff},
        {RANKRUN_I32, RANKRUN_SUM, INT32_MAX, 1, 0x80000000},
        {RANKRUN_I32, RANKRUN_AVG, (uint32_t)-3, 0, (uint32_t)-1},
        {RANKRUN_I64, RANKRUN_AVG, INT64_MAX, INT64_MAX, INT64_MAX},
    };
    vector_path path = path_or_skip(_i);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        element_put(rows[0], cases[i].dtype, 0, cases[i].a);
        element_put(rows[1], cases[i].dtype, 0, cases[i].b);
        reduction how = reduction_choose(path, cases[i].dtype, cases[i].op, 2);
        operands from = {.first = (const char *)rows, .stride_bytes = sizeof rows[0], .count = 2};
        reduction_run(&how, &from, result, 1);
        ck_assert_uint_eq(element_get(result, cases[i].dtype, 0), cases[i].expected);
    }
}

TEST(the_callers_floating_point_modes_neither_matter_nor_change)
{
    operands from = rows_of_samples(RANKRUN_F32, 3);
    reduction how = reduction_choose(vector_path_best(), RANKRUN_F32, RANKRUN_AVG, 3);
    fesetround(FE_UPWARD);
#ifdef __x86_64__
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
#endif
    reduction_run(&how, &from, result, ROW_COUNT);
    volatile float tiny = 0x1p-40F, sum = 1 + tiny;
    fesetenv(FE_DFL_ENV);
    ck_assert(sum > 1);
    ck_assert(sample_is_reduced(result, ROW_COUNT, RANKRUN_F32, RANKRUN_AVG, 3));
}

TEST_EACH(two_stages_give_the_same_bits_when_a_node_has_a_power_of_two_ranks, DTYPE_COUNT *OP_COUNT)
{
    static _Alignas(16) uint64_t partials[3][2 * ROW_COUNT];
    rankrun_dtype dtype = all_dtypes[_i / OP_COUNT];
    rankrun_op op = all_ops[_i % OP_COUNT];
    for (int per_node = 1; per_node <= 4; per_node *= 2) {
        operands from = rows_of_samples(dtype, 3 * per_node);
        reduction whole = reduction_choose(vector_path_best(), dtype, op, from.count);
        reduction first = reduction_first_stage(whole), last = reduction_last_stage(whole);
        for (size_t node = 0; node < 3; node++) {
            from.first = (const char *)rows[node * (size_t)per_node];
            from.count = per_node;
            reduction_run(&first, &from, partials[node], ROW_COUNT);
        }
        from = (operands){.first = (const char *)partials, .stride_bytes = sizeof partials[0], .count = 3};
        reduction_run(&last, &from, result, ROW_COUNT);
        ck_assert(sample_is_reduced(result, ROW_COUNT, dtype, op, 3 * per_node));
    }
}

#ifdef __x86_64__
TEST(the_best_path_is_the_one_that_the_compiler_would_choose)
{
    bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    vector_path without_avx512 = __builtin_cpu_supports("avx2") ? VECTORS_AVX2 : VECTORS_PORTABLE;
    ck_assert_int_eq(vector_path_best(), has_avx512 ? VECTORS_AVX512 : without_avx512);
}
#endif
