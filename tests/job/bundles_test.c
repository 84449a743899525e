/* Creating, loading and saving bundles, and the job of one rank that a program is without a launcher. */
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/scoped.h"
#include "support/harness.h"
#include "support/models.h"

#define POLICY ((rankrun_policy)(RANKRUN_COW + _i))

static const float values[6] = {1, 2, 3, 4, 5, 6};
static const int64_t two_by_three[] = {2, 3}, none[] = {0};

static const rankrun_spec specs[] = {
    {"weight", RANKRUN_F32, 2, two_by_three, values, NULL},
    {"zeros", RANKRUN_I64, 0, NULL, NULL, NULL},
    {"alias", RANKRUN_F32, 2, two_by_three, NULL, "weight"},
    {"empty", RANKRUN_BF16, 1, none, NULL, NULL},
};

static void check_matches_specs(const rankrun_bundle *bundle, rankrun_policy policy)
{
    static const char *const sorted[] = {"alias", "empty", "weight", "zeros"};
    ck_assert_uint_eq(rankrun_bundle_count(bundle), COUNT_OF(sorted));
    for (size_t i = 0; i < COUNT_OF(sorted); i++) {
        const rankrun_tensor *tensor = rankrun_bundle_at(bundle, i);
        ck_assert_str_eq(tensor->name, sorted[i]);
        ck_assert_ptr_eq(tensor, rankrun_bundle_find(bundle, sorted[i]));
        ck_assert(tensor->policy == policy && tensor->device == RANKRUN_CPU && (uintptr_t)tensor->data % 256 == 0);
    }
    const rankrun_tensor *weight = rankrun_bundle_find(bundle, "weight");
    ck_assert(weight->ndim == 2 && weight->shape[0] == 2 && weight->shape[1] == 3 && weight->nbytes == sizeof values);
    ck_assert_mem_eq(weight->data, values, sizeof values);
    ck_assert_ptr_eq(rankrun_bundle_find(bundle, "alias")->data, weight->data);
    ck_assert_ptr_null(rankrun_bundle_find(bundle, "empty")->data);
    ck_assert_int_eq(*(const int64_t *)rankrun_bundle_find(bundle, "zeros")->data, 0);
    ck_assert_ptr_null(rankrun_bundle_at(bundle, COUNT_OF(sorted)));
    ck_assert_ptr_null(rankrun_bundle_find(bundle, "weigh"));
    ck_assert_int_eq(rankrun_bundle_sender(bundle), -1);
}

TEST_EACH_ONCE(a_created_bundle_survives_a_save_and_a_load_with_its_ties, 4)
{
    rankrun_bundle *created = NULL, *loaded = NULL;
    assert_ok(rankrun_bundle_create(specs, COUNT_OF(specs), POLICY, RANKRUN_CPU, &created));
    check_matches_specs(created, POLICY);
    assert_ok(rankrun_bundle_save(created, "saved.safetensors"));
    rankrun_bundle_release(created);
    assert_ok(rankrun_bundle_load("saved.safetensors", POLICY, RANKRUN_CPU, &loaded));
    check_matches_specs(loaded, POLICY);
    rankrun_bundle_release(loaded);
}

TEST_EACH_ONCE(a_bundle_with_no_tensors_is_a_bundle, 4)
{
    rankrun_bundle *created = NULL, *loaded = NULL;
    assert_ok(rankrun_bundle_create(NULL, 0, POLICY, RANKRUN_CPU, &created));
    assert_ok(rankrun_bundle_save(created, "saved.safetensors"));
    assert_ok(rankrun_bundle_load("saved.safetensors", POLICY, RANKRUN_CPU, &loaded));
    ck_assert(loaded && rankrun_bundle_count(loaded) == 0);
    rankrun_bundle_release(created);
    rankrun_bundle_release(loaded);
}

TEST_EACH_ONCE(a_loaded_bundle_and_its_file_do_not_affect_each_other, 4)
{
    const model_tensor stored = {"a", .shape = {700000}, .value = 1, .step = 1};
    model_write("model.safetensors", &stored, 1);
    rankrun_bundle *written = NULL, *kept = NULL;
    assert_ok(rankrun_bundle_load("model.safetensors", POLICY, RANKRUN_CPU, &written));
    if (POLICY != RANKRUN_READONLY)
        *(float *)rankrun_bundle_at(written, 0)->data = -1;
    assert_ok(rankrun_bundle_load("model.safetensors", POLICY, RANKRUN_CPU, &kept));
    ck_assert_int_eq(truncate("model.safetensors", 0), 0);
    ck_assert(model_tensor_matches(&stored, rankrun_bundle_at(kept, 0)->data));
    rankrun_bundle_release(written);
    rankrun_bundle_release(kept);
}

TEST_EACH_ONCE(a_childs_write_arrives_only_if_shared_and_its_release_changes_nothing, 4)
{
    rankrun_bundle *bundle = NULL;
    assert_ok(rankrun_bundle_create(specs, COUNT_OF(specs), POLICY, RANKRUN_CPU, &bundle));
    float *weight = rankrun_bundle_find(bundle, "weight")->data;
    pid_t child = fork();
    if (child == 0) {
        bool has_values = weight[5] == values[5];
        if (POLICY != RANKRUN_READONLY)
            weight[0] = -1;
        rankrun_bundle_release(bundle);
        _exit(has_values ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    int status = -1;
    ck_assert(waitpid(child, &status, 0) == child && status == 0);
    ck_assert_float_eq(weight[0], POLICY == RANKRUN_SHARED ? -1 : values[0]);
    rankrun_bundle_release(bundle);
}

static const int64_t negative[] = {-1}, huge[] = {INT64_MAX, 4}, three[] = {3};

static const struct {
    rankrun_spec pair[2];
    const char *cause;
} bad_specs[] = {
    {{{.name = "a", .dtype = RANKRUN_F32}, {.name = "a", .dtype = RANKRUN_F32}}, "two tensors are named \"a\""},
    {{{.name = "a", .dtype = RANKRUN_F32}, {.dtype = RANKRUN_F32}}, "spec 1 has no name"},
    {{{.name = "a", .dtype = RANKRUN_F32}, {.name = "b", .dtype = 99}}, "tensor \"b\""},
    {{{.name = "a", .dtype = RANKRUN_F32}, {"b", RANKRUN_F32, 1, negative, NULL, NULL}}, "tensor \"b\""},
    {{{.name = "a", .dtype = RANKRUN_F32}, {"b", RANKRUN_F32, 2, huge, NULL, NULL}}, "tensor \"b\""},
    {{{.name = "a", .dtype = RANKRUN_F32}, {"b", RANKRUN_F32, 1, NULL, NULL, NULL}}, "tensor \"b\""},
    {{{.name = "a", .dtype = RANKRUN_F32}, {"b", RANKRUN_F4, 1, three, NULL, NULL}}, "tensor \"b\""},
    {{{.name = "a", .dtype = RANKRUN_F32}, {.name = "b", .tied_to = "c"}}, "which is not in the bundle"},
    {{{.name = "a", .dtype = RANKRUN_F32}, {.name = "b", .dtype = RANKRUN_I32, .tied_to = "a"}}, "another dtype"},
    {{{.name = "a", .tied_to = "b"}, {.name = "b", .tied_to = "a"}}, "circle"},
};

TEST_EACH_ONCE(a_bad_spec_is_refused_by_name, COUNT_OF(bad_specs))
{
    rankrun_bundle *bundle = NULL;
    ck_assert_int_ne(rankrun_bundle_create(bad_specs[_i].pair, 2, RANKRUN_SHARED, RANKRUN_CPU, &bundle), RANKRUN_OK);
    assert_contains(rankrun_last_error(), bad_specs[_i].cause);
    ck_assert_ptr_null(bundle);
}

TEST_ONCE(a_bad_request_is_an_error_and_leaves_no_bundle)
{
    rankrun_bundle *bundle = NULL;
    assert_fails(rankrun_bundle_create(specs, 1, RANKRUN_CONFIGURED, RANKRUN_CPU, &bundle), RANKRUN_E_INVALID,
                 "policy");
    assert_fails(rankrun_bundle_create(specs, 1, RANKRUN_COW, -2, &bundle), RANKRUN_E_INVALID, "not a device");
    ck_assert_int_ne(rankrun_bundle_load("missing.safetensors", RANKRUN_COW, RANKRUN_CPU, &bundle), RANKRUN_OK);
    assert_contains(rankrun_last_error(), "missing.safetensors");
    ck_assert_ptr_null(bundle);
}

TEST_ONCE(without_a_launcher_a_program_is_a_job_of_one_rank_with_no_model)
{
    rankrun_job *job = NULL, *again = NULL;
    rankrun_bundle *model = NULL;
    setenv("WORLD_SIZE", "1", 1);
    assert_ok(rankrun_init(&job));
    assert_ok(rankrun_init(&again));
    ck_assert_ptr_eq(job, again);
    ck_assert(rankrun_rank(job) == 0 && rankrun_world_size(job) == 1 && rankrun_local_rank(job) == 0 &&
              rankrun_local_size(job) == 1 && rankrun_restart_count(job) == 0);
    assert_fails(rankrun_model(job, &model), RANKRUN_E_NO_MODEL, "--model");
    rankrun_finalize(again);
    assert_ok(rankrun_barrier(job));
    rankrun_finalize(job);
    assert_fails(rankrun_barrier(job), RANKRUN_E_INVALID, "after rankrun_finalize()");
}

TEST_ONCE(under_another_launcher_init_fails_and_says_so)
{
    rankrun_job *job = NULL;
    setenv("WORLD_SIZE", "4", 1);
    assert_fails(rankrun_init(&job), RANKRUN_E_UNSUPPORTED, "another launcher");
    ck_assert_ptr_null(job);
}
