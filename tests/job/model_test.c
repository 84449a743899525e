/* What the ranks get as their model, and what it costs. */
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>

#include "base/scoped.h"
#include "support/deny.h"
#include "support/probe.h"

/* Rank N has the policy RANKRUN_COW + N. */
#define EACH_POLICY "-n 4 --policy 1:clone --policy 2:readonly --policy 3:shared"

static const char *policy_of(int rank)
{
    return rankrun_policy_name((rankrun_policy)(RANKRUN_COW + rank));
}

static void check_dumps(const model_tensor *tensors, size_t count)
{
    for (int rank = 0; rank < 4; rank++) {
        for (size_t i = 0; i < count; i++)
            probe_check_dump(rank, &tensors[i]);
    }
}

TEST(every_dtype_arrives_aligned_with_the_files_bytes_under_every_policy)
{
    /* The first tensor leaves the others misaligned in the file. */
    model_tensor tensors[1 + RANKRUN_F4] = {{"odd", RANKRUN_U8, .shape = {3}, .value = 9}};
    for (int dtype = RANKRUN_BOOL; dtype <= RANKRUN_F4; dtype++)
        tensors[dtype] = (model_tensor){rankrun_dtype_name((rankrun_dtype)dtype), (rankrun_dtype)dtype, .shape = {3, 4},
                                        .value = dtype, .step = 1};
    model_write("m.safetensors", tensors, COUNT_OF(tensors));
    const char *out = probe_output(EACH_POLICY " --model m.safetensors", "model list dump");
    check_dumps(tensors, COUNT_OF(tensors));
    for (int rank = 0; rank < 4; rank++) {
        for (size_t i = 1; i < COUNT_OF(tensors); i++)
            assert_contains(out, test_format("%d %s %s [3,4] %zu %s aligned\n", rank, tensors[i].name, tensors[i].name,
                                             model_tensor_bytes(&tensors[i]), policy_of(rank)));
    }
}

TEST_ONCE(empty_tensors_have_no_data_and_scalars_one_element)
{
    WRITE_MODEL("m.safetensors", {"scalar", .value = 1}, {"empty", .shape = {2, 0}, .ndim = 2},
                {"alone", .shape = {0}, .ndim = 1});
    const char *out = probe_output(EACH_POLICY " --policy 0-3:alone=shared --model m.safetensors", "model list");
    for (int rank = 0; rank < 4; rank++) {
        assert_contains(out, test_format("%d alone F32 [0] 0 shared null\n", rank));
        assert_contains(out, test_format("%d empty F32 [2,0] 0 %s null\n", rank, policy_of(rank)));
        assert_contains(out, test_format("%d scalar F32 [] 4 %s aligned\n", rank, policy_of(rank)));
    }
}

TEST(a_model_with_no_tensors_is_a_model)
{
    model_write_raw("m.safetensors", "{}", 0);
    ck_assert_int_eq(text_count(probe_output(EACH_POLICY " --model m.safetensors", "model list"), "has 0 tensors"), 4);
}

static const model_tensor layers[] = {
    {"z", .shape = {700001}, .value = 1, .step = 1},
    {"m", RANKRUN_U8, .shape = {777}, .value = 2, .step = 3},
    {"a", .shape = {1200000}, .value = 3, .step = 2},
};

TEST_ONCE(shards_arrive_as_one_model)
{
    model_write_shards("folder", layers, COUNT_OF(layers), 2);
    probe_output(EACH_POLICY " --policy 0:m=shared --model folder", "model dump");
    check_dumps(layers, COUNT_OF(layers));
}

static const char *const damage[] = {"spoil", "truncate"};

TEST_EACH(damage_to_the_file_after_the_load_reaches_no_rank_however_late, COUNT_OF(damage))
{
    model_write("m.safetensors", layers, COUNT_OF(layers));
    probe_output(EACH_POLICY " --model m.safetensors",
                 test_format("0:model 0:%s=m.safetensors barrier model dump", damage[_i]));
    check_dumps(layers, COUNT_OF(layers));
}

TEST_ONCE(a_rank_may_save_over_the_file_that_its_model_came_from)
{
    WRITE_MODEL("m.safetensors", {"a", RANKRUN_U8, .shape = {100}}, {"b", RANKRUN_U8, .shape = {100}},
                {"tied", .tied_to = "a"});
    probe_output("-n 2 --model m.safetensors --policy b=readonly", "model mark 1:save=m.safetensors");
    const char *out = probe_output("-n 2 --model m.safetensors", "model 0:mark=tied 0:marks");
    ck_assert_str_eq(out, "0 a cow sees [01]\n0 b cow sees []\n0 tied cow sees [01]\n");
}

TEST(the_launcher_drops_the_snapshot_once_nothing_can_need_it)
{
    model_write("m.safetensors", layers, COUNT_OF(layers));
    const char *out = probe_output("-n 2 --model m.safetensors --policy clone", "0:model launcher_segments");
    ck_assert_int_eq(probe_figure(out, 0, "launcher_segments"), 1);
    out = probe_output("-n 2 --model m.safetensors --policy clone --max-restarts 1", "model launcher_segments");
    ck_assert_int_eq(probe_figure(out, 0, "launcher_segments"), 1);
    out = probe_output("-n 2 --model m.safetensors --policy clone", "model launcher_segments footprint");
    ck_assert_int_eq(probe_figure(out, 0, "launcher_segments"), 0);
    ck_assert_int_eq(probe_figure(out, 0, "segment_mappings"), 0);
}

TEST(the_model_is_one_bundle_until_its_last_release)
{
    model_write_many("m.safetensors", 2, 8);
    const char *out = probe_output("--model m.safetensors", "model try_model release check_numbered release try_model");
    assert_contains(out, test_format("0 got the same model\n0 checked 2 tensors\n0 status %d: ", RANKRUN_E_NO_MODEL));
}

TEST(the_model_outlives_the_job_and_a_release_affects_no_other_rank)
{
    model_write_many("m.safetensors", 2, 8);
    const char *out = probe_output("-n 2 --model m.safetensors --policy shared",
                                   "model 0:release 0:footprint barrier finalize 1:check_numbered");
    assert_contains(out, "1 checked 2 tensors\n");
    ck_assert_int_eq(probe_figure(out, 0, "segment_mappings"), 0);
}

TEST(a_job_with_no_model_says_how_to_give_one)
{
    assert_contains(probe_output("-n 2", "try_model"),
                    test_format("1 status %d: this job has no model", RANKRUN_E_NO_MODEL));
}

static void allow_64_descriptors(void)
{
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64}) < 0)
        abort();
}

TEST(descriptors_and_mappings_do_not_grow_with_the_number_of_tensors)
{
    const size_t counts[] = {10, 100000};
    const char *outs[COUNT_OF(counts)];
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        model_write_many("m.safetensors", counts[i], 4);
        process job = process_run_prepared(
            probe_command(EACH_POLICY " --policy 0:*1=shared --model m.safetensors", "model check_numbered footprint"),
            allow_64_descriptors);
        assert_status(job, 0);
        ck_assert_int_eq(text_count(job.out, test_format("checked %zu tensors", counts[i])), 4);
        outs[i] = job.out;
    }
    for (int rank = 0; rank < 4; rank++) {
        ck_assert_int_eq(probe_figure(outs[1], rank, "descriptors"), probe_figure(outs[0], rank, "descriptors"));
        /* Long lists, and the threads that copy a large clone, add a few mappings of the allocator's. */
        ck_assert_int_le(probe_figure(outs[1], rank, "mappings"), probe_figure(outs[0], rank, "mappings") + 32);
    }
}

TEST(a_model_may_be_larger_than_dev_shm)
{
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=1m") < 0)
        test_skip("this user may not mount a small /dev/shm");
    model_write("m.safetensors", layers, COUNT_OF(layers));
    probe_output(EACH_POLICY " --model m.safetensors", "model barrier dump");
    check_dumps(layers, COUNT_OF(layers));
}

static const char *const free_policies[] = {"cow", "readonly", "shared"};

TEST_EACH(sixteen_ranks_that_read_the_whole_model_hold_one_copy, COUNT_OF(free_policies))
{
    const long model_kib = 16L * 1024;
    model_write_many("m.safetensors", 16, model_kib / 16 * 1024 / (long)sizeof(float));
    const char *out = probe_output(test_format("-n 16 --model m.safetensors --policy %s", free_policies[_i]),
                                   "model check_numbered barrier footprint barrier");
    long total_kib = 0;
    for (int rank = 0; rank < 16; rank++)
        total_kib += probe_figure(out, rank, "segment_pss_kib");
    ck_assert_int_ge(total_kib, model_kib * 95 / 100);
    ck_assert_int_le(total_kib, model_kib * 105 / 100);
}

static const int newer_advice[] = {ADVICE_COLLAPSE, ADVICE_POPULATE_WRITE};

TEST_EACH_ONCE(the_load_works_on_a_kernel_without_its_fast_paths, COUNT_OF(newer_advice))
{
    if (!deny_advice_from((uint32_t)newer_advice[_i], EINVAL))
        test_skip(NO_SECCOMP);
    ck_assert_int_eq(madvise(NULL, 0, newer_advice[_i]), -1);
    model_write("m.safetensors", layers, COUNT_OF(layers));
    probe_output(EACH_POLICY " --model m.safetensors", "model dump");
    check_dumps(layers, COUNT_OF(layers));
}
