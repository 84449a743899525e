/* What allreduce must give, worked out slowly from its documentation, with none of the library's arithmetic. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "rankrun.h"

enum {
    DTYPE_COUNT = 6,
    OP_COUNT = 4,
    REFERENCE_MAX_RANKS = 1024
};

static const rankrun_dtype all_dtypes[DTYPE_COUNT] = {RANKRUN_F32,  RANKRUN_F64, RANKRUN_F16,
                                                      RANKRUN_BF16, RANKRUN_I32, RANKRUN_I64};
static const rankrun_op all_ops[OP_COUNT] = {RANKRUN_SUM, RANKRUN_AVG, RANKRUN_MIN, RANKRUN_MAX};

static inline size_t element_bytes_of(rankrun_dtype dtype)
{
    return (size_t)rankrun_dtype_bits(dtype) / 8;
}

/* An element is handled as its bits, in the low end of 64. */
static inline uint64_t element_get(const void *array, rankrun_dtype dtype, size_t index)
{
    uint64_t bits = 0;
    memcpy(&bits, (const char *)array + index * element_bytes_of(dtype), element_bytes_of(dtype));
    return bits;
}

static inline void element_put(void *array, rankrun_dtype dtype, size_t index, uint64_t bits)
{
    memcpy((char *)array + index * element_bytes_of(dtype), &bits, element_bytes_of(dtype));
}

typedef struct {
    int fraction_bits, bias;
    uint64_t sign, infinity;
} float_format;

static inline float_format float_format_of(rankrun_dtype dtype)
{
    int exponent_bits = dtype == RANKRUN_F64 ? 11 : dtype == RANKRUN_F16 ? 5 : 8;
    int fraction_bits = rankrun_dtype_bits(dtype) - 1 - exponent_bits;
    uint64_t sign = (uint64_t)1 << (exponent_bits + fraction_bits);
    return (float_format){fraction_bits, (1 << (exponent_bits - 1)) - 1, sign, sign - ((uint64_t)1 << fraction_bits)};
}

static inline double float_decode(float_format format, uint64_t bits)
{
    uint64_t magnitude = bits & (format.sign - 1), one = (uint64_t)1 << format.fraction_bits;
    int exponent = (int)(magnitude / one);
    double value = ldexp((double)(magnitude % one + (exponent ? one : 0)),
                         (exponent ? exponent : 1) - format.bias - format.fraction_bits);
    if (magnitude >= format.infinity)
        value = magnitude == format.infinity ? INFINITY : NAN;
    return bits & format.sign ? -value : value;
}

static inline uint64_t float_encode(float_format format, double value)
{
    if (isnan(value))
        return format.infinity | (uint64_t)1 << (format.fraction_bits - 1);
    uint64_t sign = signbit(value) ? format.sign : 0;
    if (isinf(value))
        return sign | format.infinity;
    int exponent = value == 0 || ilogb(value) < 1 - format.bias ? 1 - format.bias : ilogb(value);
    uint64_t units = (uint64_t)nearbyint(ldexp(fabs(value), format.fraction_bits - exponent));
    uint64_t magnitude = ((uint64_t)(exponent + format.bias - 1) << format.fraction_bits) + units;
    return sign | (magnitude < format.infinity ? magnitude : format.infinity);
}

static inline double reference_pair(double a, double b, rankrun_dtype dtype, rankrun_op op)
{
    if (op == RANKRUN_SUM || op == RANKRUN_AVG)
        return dtype == RANKRUN_F64 ? a + b : (float)a + (float)b;
    if (isnan(a) || isnan(b))
        return NAN;
    int a_is_less = a == b ? signbit(a) != 0 : a < b;
    return a_is_less == (op == RANKRUN_MIN) ? a : b;
}

static inline uint64_t reference_float(const uint64_t *bits, int count, rankrun_dtype dtype, rankrun_op op)
{
    double values[REFERENCE_MAX_RANKS];
    values[0] = 0;
    for (int rank = 0; rank < count; rank++)
        values[rank] = float_decode(float_format_of(dtype), bits[rank]);
    for (int gap = 1; gap < count; gap *= 2) {
        for (int rank = 0; rank + gap < count; rank += 2 * gap)
            values[rank] = reference_pair(values[rank], values[rank + gap], dtype, op);
    }
    if (op == RANKRUN_AVG)
        values[0] = dtype == RANKRUN_F64 ? values[0] / count : (float)values[0] / (float)count;
    return float_encode(float_format_of(dtype), values[0]);
}

static inline uint64_t reference_integer(const uint64_t *bits, int count, rankrun_dtype dtype, rankrun_op op)
{
    __int128 sum = 0, least = INT64_MAX, greatest = INT64_MIN;
    for (int rank = 0; rank < count; rank++) {
        int64_t value = dtype == RANKRUN_I32 ? (int32_t)bits[rank] : (int64_t)bits[rank];
        sum += value;
        least = value < least ? value : least;
        greatest = value > greatest ? value : greatest;
    }
    __int128 result = op == RANKRUN_MIN ? least : op == RANKRUN_MAX ? greatest : sum;
    if (op == RANKRUN_AVG && count > 0)
        result /= count;
    return dtype == RANKRUN_I32 ? (uint32_t)result : (uint64_t)result;
}

/* A rank's element: mostly numbers whose sum depends on the order, with random bits and edge cases among them. */
static inline uint64_t sample_element(rankrun_dtype dtype, int rank, size_t index)
{
    uint64_t random = (index + 1) * 0x9e3779b97f4a7c15U + (uint64_t)rank * 0xd1342543de82ef95U;
    for (int pass = 0; pass < 2; pass++)
        random = (random ^ random >> 29) * 0xbf58476d1ce4e5b9U;
    uint64_t any_bits = random >> (64 - rankrun_dtype_bits(dtype));
    if (dtype == RANKRUN_I32 || dtype == RANKRUN_I64 || index % 8 == 7)
        return any_bits;
    float_format format = float_format_of(dtype);
    const uint64_t edges[] = {0, 0, 0, 1, format.infinity - 1, format.infinity, format.infinity + 1};
    if (index % 8 == 6)
        return (any_bits & format.sign) | edges[(random >> 20) % 7];
    if (index % 8 == 5)
        return any_bits & ~format.infinity; /* subnormal */
    return float_encode(format, (double)(int64_t)random * 0x1p-60);
}

static inline uint64_t reference_element(const uint64_t *bits, int count, rankrun_dtype dtype, rankrun_op op)
{
    return dtype == RANKRUN_I32 || dtype == RANKRUN_I64 ? reference_integer(bits, count, dtype, op)
                                                        : reference_float(bits, count, dtype, op);
}

/* Samples repeat after a prime number of elements, which makes long arrays cheap to fill and to check. */
enum {
    SAMPLE_PERIOD = 251
};

static inline void sample_fill(void *array, size_t count, rankrun_dtype dtype, int rank)
{
    size_t period_bytes = SAMPLE_PERIOD * element_bytes_of(dtype), size_bytes = count * element_bytes_of(dtype);
    for (size_t i = 0; i < count && i < SAMPLE_PERIOD; i++)
        element_put(array, dtype, i, sample_element(dtype, rank, i));
    for (size_t at = period_bytes; at < size_bytes; at += period_bytes)
        memcpy((char *)array + at, array, size_bytes - at < period_bytes ? size_bytes - at : period_bytes);
}

/* Whether `array` is the reduction of the samples of that many ranks, bit for bit. */
static inline int sample_is_reduced(const void *array, size_t count, rankrun_dtype dtype, rankrun_op op, int ranks)
{
    for (size_t i = 0; i < count && i < SAMPLE_PERIOD; i++) {
        uint64_t bits[REFERENCE_MAX_RANKS];
        for (int rank = 0; rank < ranks; rank++)
            bits[rank] = sample_element(dtype, rank, i);
        if (element_get(array, dtype, i) != reference_element(bits, ranks, dtype, op))
            return 0;
    }
    return count <= SAMPLE_PERIOD || memcmp((const char *)array + SAMPLE_PERIOD * element_bytes_of(dtype), array,
                                            (count - SAMPLE_PERIOD) * element_bytes_of(dtype)) == 0;
}
