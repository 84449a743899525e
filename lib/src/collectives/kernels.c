/* The loops of a reduction, written without branches so that the compiler vectorises them. By itself this file is
 * the portable path; each other path includes it under its own compiler flags and name. */
#include "collectives/kernels.h"

#include <math.h>
#include <string.h>

#ifdef __F16C__
#include <immintrin.h>
#endif

#ifndef KERNELS_CHOOSE
#define KERNELS_CHOOSE kernels_choose_portable
#endif

typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef unsigned __int128 u128;
typedef int32_t i32;
typedef int64_t i64;
typedef __int128 i128;
typedef float f32;
typedef double f64;

#define BIT_CAST(name, from, to)                                                                                       \
    static inline to name(from value)                                                                                  \
    {                                                                                                                  \
        to result;                                                                                                     \
        memcpy(&result, &value, sizeof result);                                                                        \
        return result;                                                                                                 \
    }

BIT_CAST(bits_of_f32, f32, u32)
BIT_CAST(bits_of_f64, f64, u64)
BIT_CAST(f32_of_bits, u32, f32)
BIT_CAST(f64_of_bits, u64, f64)

/* Each defines a kernel from what it makes of one element `a`, or of a pair `a` and `b`. An output is either the same
 * array as an input or apart from it, so the iterations are independent. */
#define EACH_ELEMENT _Pragma("omp simd") for (size_t i = 0; i < count; i++)

#define CONVERT(name, from, to, expression)                                                                            \
    static void name(void *out, const void *in, size_t count)                                                          \
    {                                                                                                                  \
        EACH_ELEMENT                                                                                                   \
        {                                                                                                              \
            from a = ((const from *)in)[i];                                                                            \
            ((to *)out)[i] = (to)(expression);                                                                         \
        }                                                                                                              \
    }

#define COMBINE(name, type, expression)                                                                                \
    static void name(void *out, const void *left, const void *right, size_t count)                                     \
    {                                                                                                                  \
        EACH_ELEMENT                                                                                                   \
        {                                                                                                              \
            type a = ((const type *)left)[i], b = ((const type *)right)[i];                                            \
            ((type *)out)[i] = (expression);                                                                           \
        }                                                                                                              \
    }

#define DIVIDE(name, type)                                                                                             \
    static void name(void *values, int divisor, size_t count)                                                          \
    {                                                                                                                  \
        EACH_ELEMENT((type *)values)[i] /= (type)divisor;                                                              \
    }

/* Which NaN an instruction gives depends on the processor and on the order in which the compiler put its operands, so
 * every NaN becomes NAN. Comparing both ways round gives one number twice, or the two zeros, which OR and AND settle.
 */
COMBINE(sum_f32, f32, isnan(a + b) ? NAN : a + b)
COMBINE(sum_f64, f64, isnan(a + b) ? NAN : a + b)
COMBINE(min_f32, f32, isunordered(a, b) ? NAN : f32_of_bits(bits_of_f32(a < b ? a : b) | bits_of_f32(b < a ? b : a)))
COMBINE(min_f64, f64, isunordered(a, b) ? NAN : f64_of_bits(bits_of_f64(a < b ? a : b) | bits_of_f64(b < a ? b : a)))
COMBINE(max_f32, f32, isunordered(a, b) ? NAN : f32_of_bits(bits_of_f32(a > b ? a : b) & bits_of_f32(b > a ? b : a)))
COMBINE(max_f64, f64, isunordered(a, b) ? NAN : f64_of_bits(bits_of_f64(a > b ? a : b) & bits_of_f64(b > a ? b : a)))

/* Unsigned, so that overflow wraps. */
COMBINE(sum_i32, u32, a + b)
COMBINE(sum_i64, u64, a + b)
COMBINE(sum_i128, u128, a + b)
COMBINE(min_i32, i32, a < b ? a : b)
COMBINE(min_i64, i64, a < b ? a : b)
COMBINE(max_i32, i32, a > b ? a : b)
COMBINE(max_i64, i64, a > b ? a : b)

DIVIDE(divide_f32, f32)
DIVIDE(divide_f64, f64)
DIVIDE(divide_i64, i64)
DIVIDE(divide_i128, i128)

CONVERT(widen_i32, i32, i64, a)
CONVERT(widen_i64, i64, i128, a)
CONVERT(narrow_i32, i64, i32, a)
CONVERT(narrow_i64, i128, i64, a)

/* Drops the low bits, rounding to the nearest and ties to even. */
static inline u32 shift_rounding(u32 bits, int shift)
{
    return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

CONVERT(widen_bf16, u16, f32, f32_of_bits((u32)a << 16))
CONVERT(narrow_bf16, f32, u16, shift_rounding(bits_of_f32(a), 16))

enum {
    F16_SIGN = 0x8000,
    F16_INFINITY = 0x7c00,
    F16_NAN = 0x7e00,
    F16_SHIFT = 23 - 10,          /* between the two fractions */
    F16_REBIAS = (127 - 15) << 23 /* between the two exponents */
};

static inline f32 f32_of_f16(u32 half)
{
    u32 magnitude = half & (F16_SIGN - 1);
    u32 scaled = bits_of_f32(f32_of_bits(magnitude << F16_SHIFT) * 0x1p112F);
    return f32_of_bits((half & F16_SIGN) << 16 | scaled | (magnitude >= F16_INFINITY ? bits_of_f32(INFINITY) : 0));
}

static inline u32 f16_of_f32(f32 value)
{
    f32 magnitude = fabsf(value);
    /* The last place of 0.5 is that of a subnormal half, so the addition does the rounding. */
    u32 subnormal = bits_of_f32(magnitude + 0.5F) - bits_of_f32(0.5F);
    u32 normal = shift_rounding(bits_of_f32(magnitude) - F16_REBIAS, F16_SHIFT);
    u32 beyond = isnan(value) ? F16_NAN : F16_INFINITY;
    u32 half = magnitude < 0x1p-14F ? subnormal : magnitude < 0x1p16F ? normal : beyond;
    return (bits_of_f32(value) >> 16 & F16_SIGN) | half;
}

CONVERT(widen_f16_by_bits, u16, f32, f32_of_f16(a))
CONVERT(narrow_f16_by_bits, f32, u16, f16_of_f32(a))

static void widen_f16(void *out, const void *in, size_t count)
{
    f32 *floats = out;
    const u16 *halves = in;
#if defined(__AVX512F__)
    for (; count >= 16; count -= 16, floats += 16, halves += 16)
        _mm512_storeu_ps(floats, _mm512_cvtph_ps(_mm256_loadu_si256((const void *)halves)));
#elif defined(__F16C__)
    for (; count >= 8; count -= 8, floats += 8, halves += 8)
        _mm256_storeu_ps(floats, _mm256_cvtph_ps(_mm_loadu_si128((const void *)halves)));
#endif
    widen_f16_by_bits(floats, halves, count);
}

static void narrow_f16(void *out, const void *in, size_t count)
{
    u16 *halves = out;
    const f32 *floats = in;
#if defined(__AVX512F__)
    for (; count >= 16; count -= 16, floats += 16, halves += 16)
        _mm256_storeu_si256((void *)halves, _mm512_cvtps_ph(_mm512_loadu_ps(floats), _MM_FROUND_TO_NEAREST_INT));
#elif defined(__F16C__)
    for (; count >= 8; count -= 8, floats += 8, halves += 8)
        _mm_storeu_si128((void *)halves, _mm256_cvtps_ph(_mm256_loadu_ps(floats), _MM_FROUND_TO_NEAREST_INT));
#endif
    narrow_f16_by_bits(halves, floats, count);
}

#define BY_OP(type) (op == RANKRUN_MIN ? min_##type : op == RANKRUN_MAX ? max_##type : sum_##type)

reduction KERNELS_CHOOSE(rankrun_dtype dtype, rankrun_op op)
{
    /* An average of integers always fits their type, so their sum is given room. */
    if (dtype == RANKRUN_I32 && op == RANKRUN_AVG)
        return (reduction){4, 8, 4, widen_i32, sum_i64, divide_i64, narrow_i32, 0};
    if (dtype == RANKRUN_I64 && op == RANKRUN_AVG)
        return (reduction){8, 16, 8, widen_i64, sum_i128, divide_i128, narrow_i64, 0};
    switch (dtype) {
    case RANKRUN_I32:
        return (reduction){4, 4, 4, .combine = BY_OP(i32)};
    case RANKRUN_I64:
        return (reduction){8, 8, 8, .combine = BY_OP(i64)};
    case RANKRUN_F16:
        return (reduction){2, 4, 2, widen_f16, BY_OP(f32), divide_f32, narrow_f16, 0};
    case RANKRUN_BF16:
        return (reduction){2, 4, 2, widen_bf16, BY_OP(f32), divide_f32, narrow_bf16, 0};
    case RANKRUN_F32:
        return (reduction){4, 4, 4, .combine = BY_OP(f32), .divide = divide_f32};
    default:
        return (reduction){8, 8, 8, .combine = BY_OP(f64), .divide = divide_f64};
    }
}
