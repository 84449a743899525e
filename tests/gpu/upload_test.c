/* How the model gets to the GPUs: in how much memory, with which contexts, and from where. */
#include <jansson.h>
#include <sys/resource.h>

#include "base/size.h"
#include "jobs.h"
#include "support/models.h"

static void prepare_standin_with_nvml(void)
{
    testbed_require_standin();
    setenv("LD_LIBRARY_PATH", BUILD_DIR "/lib/nvml_standin", 1);
    prepare_large();
    unlink("machine/contexts");
}

static int count_contexts(int gpu)
{
    int count = 0;
    for (char *line = strtok(test_read_file("machine/contexts"), "\n"); line; line = strtok(NULL, "\n"))
        count += line[0] == '0' + gpu;
    return count;
}

/* A figure of the plan, for the host at index 0 and for the GPUs after it. */
static json_int_t planned_bytes(const char *flags, size_t index, const char *key)
{
    json_t *plan = json_loads(run_job(test_format("--dry-run --json %s", flags), "describe", 0), 0, NULL);
    json_t *figure = json_object_get(json_array_get(json_object_get(plan, "memory"), index), key);
    ck_assert(json_is_integer(figure));
    json_int_t bytes = json_integer_value(figure);
    json_decref(plan);
    return bytes;
}

static const char *const lone_policies[] = {"cow", "clone", "readonly"};

TEST_EACH(a_lone_rank_needs_the_models_size_and_one_context, COUNT_OF(lone_policies))
{
    prepare_standin_with_nvml();
    setenv("STANDIN_CONTEXT_MIB", "4", 1);
    setenv("STANDIN_MEMORY_MIB", "23", 1); /* the model rounds up to 18 */
    char *flags = test_format("--model model.safetensors --device cuda -n 2 --policy %s", lone_policies[_i]);
    assert_contains(run_job(flags, "write_and_look", 0), test_format("rank 1: %s on 1 sees 10", lone_policies[_i]));
    ck_assert(count_contexts(0) == 1 && count_contexts(1) == 1);
    setenv("STANDIN_MEMORY_MIB", "21", 1);
    assert_contains(run_job(flags, "write_and_look", 2), "CUDA's contexts about 4.0 MiB");
}

TEST_EACH(the_owner_uploads_for_a_rank_with_an_earlier_library, COUNT_OF(lone_policies))
{
    prepare_standin_with_nvml();
    setenv("TEST_OLDER_LIBRARY", "1", 1);
    const char *policy = lone_policies[_i], *seen = test_format("rank 1: %s on 1 sees 10", policy);
    assert_contains(
        run_job(test_format("--model model.safetensors --device cuda -n 2 --policy %s", policy), "write_and_look", 0),
        seen);
    ck_assert(count_contexts(0) == 2 && count_contexts(1) == 2);
    unlink("machine/contexts");
    assert_contains(run_job("--device cuda -n 2", test_format("publish_and_look cpu clone 0 %s", policy), 0), seen);
    ck_assert(count_contexts(0) == 2 && count_contexts(1) == 2);
}

TEST(ranks_with_an_earlier_library_need_one_spare_copy_on_their_gpu)
{
    prepare_standin_with_nvml();
    setenv("TEST_OLDER_LIBRARY", "1", 1);
    setenv("STANDIN_LINK_MB_PER_S", "200", 1); /* so that uploads would overlap */
    setenv("STANDIN_MEMORY_MIB", "90", 1);     /* five times 18 */
    assert_contains(run_job(ON_FIRST_GPU "-n 4", "write_and_look", 0), "rank 3: cow on 0 sees 10");
    assert_contains(run_job("--device cuda:0 -n 4", "publish_and_look cpu clone 0", 0), "rank 3: cow on 0 sees 10");
}

TEST(a_rank_with_an_earlier_library_is_told_why_its_upload_failed)
{
    prepare(1);
    setenv("TEST_OLDER_LIBRARY", "1", 1);
    assert_contains(run_job(ON_FIRST_GPU, "take_after change", 1), "\"model.safetensors\" changed while");
}

TEST(the_owner_has_a_context_only_where_ranks_map_one_copy)
{
    prepare_standin_with_nvml();
    setenv("STANDIN_CONTEXT_MIB", "4", 1);
    setenv("STANDIN_GPUS", "2", 1);
    const char *flags = "--model model.safetensors --device cuda -n 3 --policy readonly";
    ck_assert_int_eq(planned_bytes(flags, 1, "needed_bytes"), (18 + 3 * 4) * MIB);
    ck_assert_int_eq(planned_bytes(flags, 2, "needed_bytes"), (18 + 4) * MIB);
    run_job(flags, "write_and_look", 0);
    ck_assert(count_contexts(0) == 3 && count_contexts(1) == 1);
}

static const char *const policies[] = {"clone", "readonly", "shared"};

TEST_EACH(only_a_job_that_may_restart_holds_the_model_on_the_host, COUNT_OF(policies))
{
    prepare_large();
    char *flags = test_format(ON_FIRST_GPU "-n 2 --policy %s", policies[_i]);
    ck_assert_int_eq(planned_bytes(flags, 0, "needed_bytes"), 0);
    ck_assert_int_gt(planned_bytes(test_format("%s --max-restarts 1", flags), 0, "needed_bytes"), 16 * MIB);
}

TEST_EACH(every_gpu_is_fed_at_once, 2)
{
    testbed_require_standin();
    prepare(3);
    setenv("STANDIN_MEETING_GPUS", "7", 1);
    run_job(test_format("--model model.safetensors --device cuda -n 6 --policy %s", policies[_i]), "write_and_look", 0);
}

TEST(a_file_that_was_removed_is_still_uploaded_and_one_that_was_changed_is_refused)
{
    prepare(1);
    assert_contains(run_job(ON_FIRST_GPU, "take_after change", 1), "\"model.safetensors\" changed while");
    assert_contains(run_job(ON_FIRST_GPU, "take_after removal", 0), "sees 42");
}

TEST(a_readonly_model_that_a_rank_uploaded_can_be_sent_on)
{
    prepare(1);
    test_write_file("job.ini", "[rank 0]\ndevice = cuda:0\n");
    assert_contains(run_job("-c job.ini --model model.safetensors -n 2 --policy readonly", "pass_model_on", 0),
                    "rank 1: readonly on 0 sees 10");
}

static void write_shards(int count)
{
    char *map =
        "\"bytes\": \"model.safetensors\", \"empty\": \"model.safetensors\", \"filler\": \"model.safetensors\", "
        "\"weight\": \"model.safetensors\"";
    for (int i = 1; i < count; i++) {
        WRITE_MODEL(test_format("%d.safetensors", i), {test_format("t%d", i), .shape = {5}});
        map = test_format("%s, \"t%d\": \"%d.safetensors\"", map, i, i);
    }
    test_write_file("index.json", test_format("{\"weight_map\": {%s}}", map));
}

static const int shard_counts[] = {3, GPU_MAX_FILES, GPU_MAX_FILES + 1};

TEST_EACH(a_model_in_any_number_of_shards_reaches_every_kind_of_holder, COUNT_OF(shard_counts))
{
    prepare(1);
    write_shards(shard_counts[_i]);
    const char *flags =
        "--model index.json --device cuda:0 -n 4 --policy 1:shared --policy 2:readonly --policy 3:t1*=readonly";
    assert_contains(run_job(flags, "write_and_look", 0), "rank 3: cow on 0 sees 10");
    ck_assert_int_eq(planned_bytes(flags, 0, "needed_bytes") > 0, shard_counts[_i] > GPU_MAX_FILES);
}

TEST(more_shards_than_can_be_open_for_every_gpu_go_through_the_host)
{
    testbed_require_standin();
    prepare(3);
    write_shards(GPU_MAX_FILES);
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){128, 128}), 0);
    assert_contains(run_job("--model index.json --device cuda -n 6 --policy 0-3:readonly", "write_and_look", 0),
                    "rank 5: cow on 2 sees 10");
}
