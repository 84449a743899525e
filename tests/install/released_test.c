/* What programs that were written for a release rely on. Add to these lists; never change or remove an entry. */
#include <jansson.h>
#include <stddef.h>

#include "base/scoped.h"
#include "support/models.h"
#include "support/process.h"

#define FUNCTION(result, name, ...)                                                                                    \
    {                                                                                                                  \
#name, __builtin_types_compatible_p(__typeof__(name), result(__VA_ARGS__))                                     \
    }

static const struct {
    const char *name;
    bool has_its_type;
} functions[] = {
    FUNCTION(rankrun_status, rankrun_allreduce, rankrun_job *, void *, size_t, rankrun_dtype, rankrun_op),
    FUNCTION(rankrun_status, rankrun_barrier, rankrun_job *),
    FUNCTION(rankrun_status, rankrun_broadcast, rankrun_job *, void *, size_t, int),
    FUNCTION(const rankrun_tensor *, rankrun_bundle_at, const rankrun_bundle *, size_t),
    FUNCTION(size_t, rankrun_bundle_count, const rankrun_bundle *),
    FUNCTION(rankrun_status, rankrun_bundle_create, const rankrun_spec *, size_t, rankrun_policy, int,
             rankrun_bundle **),
    FUNCTION(const rankrun_tensor *, rankrun_bundle_find, const rankrun_bundle *, const char *),
    FUNCTION(rankrun_status, rankrun_bundle_load, const char *, rankrun_policy, int, rankrun_bundle **),
    FUNCTION(void, rankrun_bundle_release, rankrun_bundle *),
    FUNCTION(rankrun_status, rankrun_bundle_save, const rankrun_bundle *, const char *),
    FUNCTION(int, rankrun_bundle_sender, const rankrun_bundle *),
    FUNCTION(int, rankrun_dtype_bits, rankrun_dtype),
    FUNCTION(const char *, rankrun_dtype_name, rankrun_dtype),
    FUNCTION(void, rankrun_finalize, rankrun_job *),
    FUNCTION(rankrun_status, rankrun_init, rankrun_job **),
    FUNCTION(const char *, rankrun_last_error, void),
    FUNCTION(int, rankrun_local_rank, const rankrun_job *),
    FUNCTION(int, rankrun_local_size, const rankrun_job *),
    FUNCTION(rankrun_status, rankrun_keep, rankrun_job *, int64_t, const rankrun_bundle *, const rankrun_bundle *),
    FUNCTION(rankrun_status, rankrun_restore, rankrun_job *, int64_t *, rankrun_bundle **, rankrun_bundle **),
    FUNCTION(rankrun_status, rankrun_heartbeat, rankrun_job *),
    FUNCTION(rankrun_status, rankrun_lookup, rankrun_job *, const char *, int, int, rankrun_bundle **),
    FUNCTION(rankrun_status, rankrun_model, rankrun_job *, rankrun_bundle **),
    FUNCTION(const char *, rankrun_policy_name, rankrun_policy),
    FUNCTION(rankrun_status, rankrun_publish, rankrun_job *, const char *, const rankrun_bundle *, const char *const *,
             unsigned),
    FUNCTION(int, rankrun_rank, const rankrun_job *),
    FUNCTION(rankrun_status, rankrun_recv, rankrun_job *, int, int, rankrun_bundle **),
    FUNCTION(int, rankrun_restart_count, const rankrun_job *),
    FUNCTION(rankrun_status, rankrun_send, rankrun_job *, rankrun_bundle *, int, rankrun_policy, int),
    FUNCTION(const char *, rankrun_version, void),
    FUNCTION(int, rankrun_world_size, const rankrun_job *),
};

TEST(the_shared_library_exports_the_released_functions_and_no_others)
{
    process listing = process_run(ARGS("nm", "--dynamic", "--defined-only", BUILD_DIR "/lib/librankrun.so"));
    assert_status(listing, 0);
    for (size_t i = 0; i < COUNT_OF(functions); i++)
        assert_contains(listing.out, test_format(" T %s@@RANKRUN_0.1\n", functions[i].name));
    ck_assert_int_eq(text_count(listing.out, " T "), (int)COUNT_OF(functions));
}

TEST(functions_keep_their_types)
{
    for (size_t i = 0; i < COUNT_OF(functions); i++)
        ck_assert_msg(functions[i].has_its_type, "%s has another type than it was released with", functions[i].name);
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
    EXPECT_RUN_FROM(1, RANKRUN_REUSE, RANKRUN_ON_HOST);
    EXPECT_RUN_FROM(4, RANKRUN_NO_JOB_POLICIES);
    EXPECT_RUN_FROM(-1, RANKRUN_CPU);
    EXPECT_RUN_FROM(-1, RANKRUN_ANY);
    EXPECT_RUN_FROM(-1, RANKRUN_NO_STEP);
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

static json_t *json_output_of(const char *const *argv)
{
    process job = process_run(argv);
    json_t *document = json_loads(job.out, 0, NULL);
    ck_assert_msg(document, "no JSON in: %s%s", job.out, job.err);
    return document;
}

static void expect_fields(const json_t *object, json_type type, const char *const *names)
{
    for (; *names; names++) {
        const json_t *field = json_object_get(object, *names);
        ck_assert_msg(field && json_typeof(field) == type, "field %s is gone, or has another type", *names);
    }
}

static const json_t *first_of(const json_t *object, const char *name)
{
    return json_array_get(json_object_get(object, name), 0);
}

TEST(the_plan_keeps_its_fields)
{
    WRITE_MODEL("m", {"w", .shape = {1}});
    json_t *plan = json_output_of(ARGS(RANKRUN, "--dry-run", "--json", "--model=m"));
    ck_assert_int_eq(json_integer_value(json_object_get(plan, "version")), 1);
    expect_fields(plan, JSON_INTEGER, ARGS("world_size", "local_size", "node_count", "node_rank"));
    expect_fields(plan, JSON_STRING, ARGS("start_method"));

    const json_t *rank = first_of(plan, "ranks"), *memory = first_of(plan, "memory");
    expect_fields(rank, JSON_INTEGER, ARGS("rank", "local_rank", "class"));
    expect_fields(rank, JSON_STRING, ARGS("device"));
    expect_fields(rank, JSON_NULL, ARGS("cpus", "numa_node"));
    expect_fields(json_object_get(rank, "bytes"), JSON_INTEGER, ARGS("cow", "clone", "readonly", "shared"));
    expect_fields(memory, JSON_STRING, ARGS("device"));
    expect_fields(
        memory, JSON_INTEGER,
        ARGS("snapshot_bytes", "live_bytes", "clone_bytes", "needed_bytes", "cow_worst_bytes", "available_bytes"));

    const json_t *model = json_object_get(plan, "model");
    expect_fields(model, JSON_STRING, ARGS("path"));
    expect_fields(model, JSON_INTEGER, ARGS("tensor_count"));
    expect_fields(first_of(model, "groups"), JSON_INTEGER, ARGS("bytes"));
    expect_fields(first_of(model, "groups"), JSON_ARRAY, ARGS("tensors", "policy_by_class"));
    json_decref(plan);
}

static void expect_rank_that_exited(const json_t *rank)
{
    expect_fields(rank, JSON_INTEGER, ARGS("rank", "local_rank", "pid", "exit_status", "peak_memory_bytes"));
    expect_fields(rank, JSON_REAL, ARGS("start_s", "duration_s"));
    expect_fields(rank, JSON_NULL, ARGS("signal", "signal_sent", "missed_peer"));
    expect_fields(rank, JSON_TRUE, ARGS("started"));
    expect_fields(rank, JSON_FALSE, ARGS("out_of_memory"));
}

TEST(the_report_keeps_its_fields)
{
    json_t *report = json_output_of(ARGS(RANKRUN, "--report=/dev/stdout", "false"));
    ck_assert_int_eq(json_integer_value(json_object_get(report, "version")), 1);
    expect_fields(report, JSON_INTEGER, ARGS("exit_status", "node_rank", "world_size"));
    expect_fields(report, JSON_STRING, ARGS("outcome", "run_id", "host", "started_at"));
    expect_fields(report, JSON_REAL, ARGS("duration_s"));
    expect_fields(report, JSON_NULL, ARGS("error"));

    const json_t *attempt = first_of(report, "attempts"), *failure = json_object_get(report, "first_failure");
    expect_fields(attempt, JSON_INTEGER, ARGS("attempt", "master_port"));
    expect_fields(attempt, JSON_REAL, ARGS("start_s", "duration_s"));
    expect_fields(attempt, JSON_OBJECT, ARGS("first_failure"));
    expect_rank_that_exited(first_of(attempt, "ranks"));
    expect_rank_that_exited(failure);
    expect_fields(failure, JSON_STRING, ARGS("host", "message"));
    expect_fields(failure, JSON_NULL, ARGS("exception", "stderr_tail"));
    json_decref(report);
}
