/* What programs that were built against a release rely on. Add to these lists; never change or remove an entry. */
#include <stddef.h>

#include "base/scoped.h"
#include "support/process.h"

static const char *const functions[] = {
    "rankrun_allreduce",      "rankrun_barrier",       "rankrun_broadcast",     "rankrun_bundle_at",
    "rankrun_bundle_count",   "rankrun_bundle_create", "rankrun_bundle_find",   "rankrun_bundle_load",
    "rankrun_bundle_release", "rankrun_bundle_save",   "rankrun_bundle_sender", "rankrun_dtype_bits",
    "rankrun_dtype_name",     "rankrun_finalize",      "rankrun_init",          "rankrun_last_error",
    "rankrun_local_rank",     "rankrun_local_size",    "rankrun_model",         "rankrun_policy_name",
    "rankrun_rank",           "rankrun_recv",          "rankrun_restart_count", "rankrun_send",
    "rankrun_version",        "rankrun_world_size",
};

TEST(the_shared_library_exports_the_released_functions_and_no_others)
{
    process listing = process_run(ARGS("nm", "--dynamic", "--defined-only", BUILD_DIR "/lib/librankrun.so"));
    assert_status(listing, 0);
    for (size_t i = 0; i < COUNT_OF(functions); i++)
        assert_contains(listing.out, test_format(" T %s@@RANKRUN_0.1\n", functions[i]));
    ck_assert_int_eq(text_count(listing.out, " T "), (int)COUNT_OF(functions));
}

static void expect_run_from(int first, const int *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        ck_assert_int_eq(values[i], first + (int)i);
}

#define EXPECT_RUN_FROM(first, ...)                                                                                    \
    expect_run_from(first, (int[]){__VA_ARGS__}, sizeof((int[]){__VA_ARGS__}) / sizeof(int))

TEST(enumerators_keep_their_numbers)
{
    EXPECT_RUN_FROM(0, RANKRUN_OK, RANKRUN_E_INVALID, RANKRUN_E_NO_MODEL, RANKRUN_E_TIMEOUT, RANKRUN_E_PEER_GONE,
                    RANKRUN_E_LIMIT, RANKRUN_E_UNSUPPORTED, RANKRUN_E_SYSTEM, RANKRUN_E_CUDA, RANKRUN_E_INTERRUPTED);
    EXPECT_RUN_FROM(1, RANKRUN_BOOL, RANKRUN_U8, RANKRUN_I8, RANKRUN_U16, RANKRUN_I16, RANKRUN_U32, RANKRUN_I32,
                    RANKRUN_U64, RANKRUN_I64, RANKRUN_F16, RANKRUN_BF16, RANKRUN_F32, RANKRUN_F64, RANKRUN_C64,
                    RANKRUN_F8_E5M2, RANKRUN_F8_E4M3, RANKRUN_F8_E8M0, RANKRUN_F8_E4M3FNUZ, RANKRUN_F8_E5M2FNUZ,
                    RANKRUN_F6_E2M3, RANKRUN_F6_E3M2, RANKRUN_F4);
    EXPECT_RUN_FROM(0, RANKRUN_CONFIGURED, RANKRUN_COW, RANKRUN_CLONE, RANKRUN_READONLY, RANKRUN_SHARED);
    EXPECT_RUN_FROM(1, RANKRUN_SUM, RANKRUN_AVG, RANKRUN_MIN, RANKRUN_MAX);
    EXPECT_RUN_FROM(-1, RANKRUN_CPU);
    EXPECT_RUN_FROM(-1, RANKRUN_ANY);
}

#define EXPECT_FIELD(type, field, offset_bytes, size_bytes)                                                            \
    ck_assert(offsetof(type, field) == (offset_bytes) && sizeof(__typeof__(((type *)NULL)->field)) == (size_bytes))

TEST(structs_keep_their_layout)
{
    if (sizeof(void *) != 8)
        test_skip("the layouts are recorded for 64-bit systems");
    EXPECT_FIELD(rankrun_tensor, name, 0, 8);
    EXPECT_FIELD(rankrun_tensor, data, 8, 8);
    EXPECT_FIELD(rankrun_tensor, nbytes, 16, 8);
    EXPECT_FIELD(rankrun_tensor, dtype, 24, 4);
    EXPECT_FIELD(rankrun_tensor, ndim, 28, 4);
    EXPECT_FIELD(rankrun_tensor, shape, 32, 8);
    EXPECT_FIELD(rankrun_tensor, policy, 40, 4);
    EXPECT_FIELD(rankrun_tensor, device, 44, 4);
    EXPECT_FIELD(rankrun_spec, name, 0, 8);
    EXPECT_FIELD(rankrun_spec, dtype, 8, 4);
    EXPECT_FIELD(rankrun_spec, ndim, 12, 4);
    EXPECT_FIELD(rankrun_spec, shape, 16, 8);
    EXPECT_FIELD(rankrun_spec, data, 24, 8);
    EXPECT_FIELD(rankrun_spec, tied_to, 32, 8);
    ck_assert_uint_eq(sizeof(rankrun_spec), 40);
}
