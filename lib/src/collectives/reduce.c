/* Chooses the kernels of a reduction, and runs them in a fixed order over tiles that stay in the cache. */
#include "collectives/reduce.h"

#include <fenv.h>
#include <string.h>

#include "base/size.h"
#include "collectives/kernels.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <xmmintrin.h>
#endif

enum {
    TILE_BYTES = 2048,
    MAX_PENDING = 17 /* one partial result for each bit of an operand's number, and the newest operand */
};

#ifdef __x86_64__

enum {
    SAVES_AVX = 0x06, /* the bits of XCR0 for the registers that the kernel saves */
    SAVES_AVX512 = 0xe6
};

static bool has_all(unsigned bits, unsigned wanted)
{
    return (bits & wanted) == wanted;
}

/* __builtin_cpu_supports() would add a constructor with a dozen CPUIDs to every start, and each traps in a VM. */
vector_path vector_path_best(void)
{
    unsigned eax, ebx, ecx, edx, saved;
    __cpuid(1, eax, ebx, ecx, edx);
    if (!has_all(ecx, bit_OSXSAVE | bit_AVX | bit_F16C) || !__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx))
        return VECTORS_PORTABLE;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(edx) : "c"(0));
    if (!has_all(ebx, bit_AVX2) || !has_all(saved, SAVES_AVX))
        return VECTORS_PORTABLE;
    bool has_avx512 = has_all(ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL);
    return has_avx512 && has_all(saved, SAVES_AVX512) ? VECTORS_AVX512 : VECTORS_AVX2;
}

static const kernel_chooser choosers[] = {kernels_choose_portable, kernels_choose_avx2, kernels_choose_avx512};

/* fegetenv() would also save the x87 unit, which takes as long as a small allreduce. */
typedef unsigned float_modes;

enum {
    MXCSR_DEFAULT = 0x1f80,
    MXCSR_FLAGS = 0x3f
};

static float_modes float_modes_reset(void)
{
    float_modes saved = _mm_getcsr();
    if ((saved & ~(unsigned)MXCSR_FLAGS) != MXCSR_DEFAULT)
        _mm_setcsr(MXCSR_DEFAULT);
    return saved;
}

static void float_modes_restore(const float_modes *saved)
{
    if ((*saved & ~(unsigned)MXCSR_FLAGS) != MXCSR_DEFAULT)
        _mm_setcsr(*saved);
}

#else

vector_path vector_path_best(void)
{
    return VECTORS_PORTABLE;
}

static const kernel_chooser choosers[] = {kernels_choose_portable};

typedef fenv_t float_modes;

static float_modes float_modes_reset(void)
{
    float_modes saved;
    fegetenv(&saved);
    fesetenv(FE_DFL_ENV);
    return saved;
}

static void float_modes_restore(const float_modes *saved)
{
    fesetenv(saved);
}

#endif

bool reduction_supports(rankrun_dtype dtype)
{
    return dtype == RANKRUN_F32 || dtype == RANKRUN_F64 || dtype == RANKRUN_F16 || dtype == RANKRUN_BF16 ||
           dtype == RANKRUN_I32 || dtype == RANKRUN_I64;
}

reduction reduction_choose(vector_path path, rankrun_dtype dtype, rankrun_op op, int world_size)
{
    reduction chosen = choosers[path](dtype, op);
    chosen.divisor = world_size;
    if (op != RANKRUN_AVG)
        chosen.divide = NULL;
    return chosen;
}

reduction reduction_first_stage(reduction whole)
{
    whole.divide = NULL;
    whole.narrow = NULL;
    whole.out_bytes = whole.wide_bytes;
    return whole;
}

reduction reduction_last_stage(reduction whole)
{
    whole.widen = NULL;
    whole.in_bytes = whole.wide_bytes;
    return whole;
}

static const char *operand_at(const operands *from, int index)
{
    return from->own && index == from->own_index ? from->own : from->first + (size_t)index * from->stride_bytes;
}

static void reduce_tile(const reduction *self, const operands *from, size_t start, char *out, size_t count)
{
    _Alignas(64) char scratch[MAX_PENDING][TILE_BYTES];
    const void *pending[MAX_PENDING] = {NULL};
    void *total = self->narrow ? scratch[0] : out;
    int depth = 0;
    for (int index = 0; index < from->count; index++) {
        pending[depth] = operand_at(from, index) + start * self->in_bytes;
        if (self->widen) {
            self->widen(scratch[depth], pending[depth], count);
            pending[depth] = scratch[depth];
        }
        /* `pending` is a stack of partial results, merged as in a binary counter: once for each trailing 1 bit of the
         * index. After the last operand, all are merged. */
        bool last = index == from->count - 1;
        for (int carries = index; depth > 0 && (last || carries % 2 == 1); carries /= 2) {
            depth--;
            void *sum = last && depth == 0 ? total : scratch[depth];
            self->combine(sum, pending[depth], pending[depth + 1], count);
            pending[depth] = sum;
        }
        depth++;
    }
    if (from->count == 1)
        memmove(total, pending[0], count * self->wide_bytes);
    if (self->divide)
        self->divide(total, self->divisor, count);
    if (self->narrow)
        self->narrow(out, total, count);
}

void reduction_run(const reduction *self, const operands *from, void *out, size_t count)
{
    float_modes saved = float_modes_reset();
    bool one_pass = from->count == 2 && !self->widen && !self->divide && !self->narrow;
    if (one_pass) {
        self->combine(out, operand_at(from, 0), operand_at(from, 1), count);
    } else {
        size_t tile = TILE_BYTES / self->wide_bytes;
        for (size_t start = 0; start < count; start += tile)
            reduce_tile(self, from, start, (char *)out + start * self->out_bytes, size_min(tile, count - start));
    }
    float_modes_restore(&saved);
}
