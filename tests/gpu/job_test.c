/* What ranks get on their GPUs, and what is refused. */
#include <glob.h>
#include <signal.h>

#include "jobs.h"
#include "support/models.h"

TEST(a_write_is_seen_only_by_ranks_that_share)
{
    prepare(1);
    char *output =
        run_job(ON_FIRST_GPU "-n 5 --policy 0-1:shared --policy 2:clone --policy 3:readonly", "write_and_look", 0);
    assert_contains(output, "rank 0: shared on 0 sees 42");
    assert_contains(output, "rank 1: shared on 0 sees 42");
    assert_contains(output, "rank 2: clone on 0 sees 10");
    assert_contains(output, "rank 3: readonly on 0 sees 10");
    assert_contains(output, "rank 4: cow on 0 sees 10");
}

TEST(each_gpu_gets_a_rank_with_a_policy_for_each_tensor)
{
    prepare(2);
    char *output = run_job("--model model.safetensors --device cuda -n gpu --policy readonly --policy weight=clone",
                           "write_and_look", 0);
    assert_contains(output, "rank 0: clone on 0 sees 42");
    for (int i = 1; i < gpus.count; i++)
        assert_contains(output, test_format("rank %d: clone on %d sees 10", i, i));
}

TEST(ranks_that_number_the_gpus_differently_share_one)
{
    testbed_require_standin();
    prepare(2);
    test_write_file("job.ini", "[rank 1]\nenv.CUDA_VISIBLE_DEVICES = 2,0\n");
    char *output = run_job("-c job.ini " ON_FIRST_GPU "-n 2 --policy shared", "write_and_look", 0);
    assert_contains(output, "rank 1: shared on 1 sees 42");
}

TEST(sharing_crosses_to_a_peer_and_is_refused_beyond)
{
    testbed_require_standin();
    prepare(3);
    assert_contains(run_job("--model model.safetensors --device cuda -n 2 --policy shared", "write_and_look", 0),
                    "rank 1: shared on 1 sees 42");
    assert_contains(run_job("--model model.safetensors --device cuda -n 3 --policy shared", "write_and_look", 2),
                    "peer");
}

TEST(a_restart_begins_from_the_files_values)
{
    prepare(1);
    char *output = run_job(ON_FIRST_GPU "-n 3 --policy 0:shared --policy 1:clone --max-restarts 1", "fail_once", 0);
    for (int i = 0; i < 3; i++)
        assert_contains(output, test_format("rank %d: restarted", i));
}

TEST(no_copy_is_held_for_a_rank_that_has_ended)
{
    testbed_require_idle();
    prepare_large();
    run_job(ON_FIRST_GPU "-n 2 --policy readonly", "leave_no_spare_copy", 0);
}

TEST(a_write_to_readonly_memory_is_named_as_the_likely_cause)
{
    testbed_require_standin(); /* a real runtime may refuse the memset that stands for the kernel */
    prepare(1);
    char *errors = run_job(ON_FIRST_GPU "--policy weight=readonly", "scribble", 1);
    assert_contains(errors, "a kernel that writes to a read-only tensor causes that error");
    assert_contains(errors, "such as \"tied\"");
}

static const char *const held_and_sent[] = {"shared shared", "shared cow", "clone readonly", "readonly readonly",
                                            "readonly clone"};

TEST_EACH(a_bundle_arrives_after_its_sender_has_exited_and_can_be_saved, COUNT_OF(held_and_sent))
{
    prepare(1);
    assert_contains(run_job("-n 2", test_format("send_and_exit %s", held_and_sent[_i]), 0), "received on 0");
}

TEST(a_bundle_lands_on_the_receivers_own_gpu)
{
    prepare(2);
    test_write_file("job.ini", test_format("[rank 1]\ndevice = cuda:%d\n", gpus.count - 1));
    assert_contains(run_job("-c job.ini -n 2", "send_and_exit readonly readonly", 0),
                    test_format("received on %d", gpus.count - 1));
}

TEST(a_created_bundle_that_is_received_twice_is_one_memory)
{
    prepare(1);
    run_job(ON_FIRST_GPU "-n 2", "create_and_share_twice", 0);
}

/* A readonly bundle on the host becomes the snapshot, which no rank maps here. Any other is copied first. */
static const char *const publishers[] = {"cpu readonly", "gpu shared", "gpu readonly"};

TEST_EACH_ONCE(a_published_bundle_reaches_each_gpu_rank_under_its_policy, COUNT_OF(publishers))
{
    prepare(1);
    char *output = run_job("--device cuda:0 -n 5 --policy 2:clone",
                           test_format("publish_and_look %s 0 0-2:shared 3:readonly", publishers[_i]), 0);
    assert_contains(output, "rank 0: shared on 0 sees 42");
    assert_contains(output, "rank 1: shared on 0 sees 42");
    assert_contains(output, "rank 2: clone on 0 sees 10");
    assert_contains(output, "rank 3: readonly on 0 sees 10");
    assert_contains(output, "rank 4: cow on 0 sees 10");
}

TEST(a_published_bundle_lands_on_each_ranks_own_device)
{
    prepare(1);
    test_write_file("job.ini", "[rank 1]\ndevice = cuda:0\n");
    char *output = run_job("-c job.ini -n 2", "publish_and_look gpu clone 0 readonly weight=clone", 0);
    assert_contains(output, "rank 0: clone on -1 sees 42");
    assert_contains(output, "rank 1: clone on 0 sees 10");
}

TEST_ONCE(a_bundle_that_is_published_for_the_host_stays_there)
{
    prepare(1);
    test_write_file("job.ini", "[rank 1]\ndevice = cuda:0\n");
    char *output = run_job("-c job.ini -n 2 --device cuda",
                           test_format("publish_and_look gpu clone %d shared", RANKRUN_ON_HOST), 0);
    assert_contains(output, "rank 1: shared on -1 sees 42");
}

TEST_ONCE(a_gpu_bundle_for_reuse_begins_each_attempt_with_the_values_that_were_published)
{
    prepare(1);
    run_job("--device cuda:0 -n 3 --max-restarts 1",
            test_format("publish_and_look gpu clone %d 0-1:shared 2:readonly", RANKRUN_REUSE), 0);
}

TEST_ONCE(an_empty_gpu_bundle_can_be_published)
{
    prepare(1);
    run_job("--device cuda:0", "publish_nothing", 0);
}

TEST_ONCE(a_publication_that_cannot_work_on_the_gpus_is_refused)
{
    testbed_require_standin();
    prepare_large();
    test_write_file("job.ini", "[rank 1]\ndevice = cuda:0\n");
    assert_contains(run_job("-c job.ini -n 2", "publish_and_look cpu cow 0 shared", 1),
                    "all on the CPU or all on GPUs");
    setenv("STANDIN_MEMORY_MIB", "30", 1);
    char *errors = run_job("--device cuda:0 -n 2", "publish_and_look cpu readonly 0 clone", 1);
    assert_contains(errors, "over a limit");
    assert_contains(errors, "not enough memory on cuda:0");
}

TEST_EACH(a_ranks_forked_worker_keeps_no_gpu_memory_alive, 2)
{
    testbed_require_idle();
    prepare_large();
    run_job("-n 1", _i == 0 ? "fork_a_worker shared" : "fork_a_worker readonly", 0);
}

TEST(a_shared_bundle_is_refused_before_the_rank_has_joined)
{
    prepare(1);
    assert_contains(run_job("-n 1", "share_before_joining", 0), "call rankrun_init() first");
}

TEST(cuda_before_init_is_refused_only_where_init_forks)
{
    prepare(1);
    if (test_start_method_is("fork"))
        assert_contains(run_job("-n 2", "use_cuda_first", 2), "initialised CUDA before it forked");
    else
        run_job("-n 2", "use_cuda_first", 0);
}

TEST(the_owners_death_fails_the_job)
{
    testbed_require_standin();
    prepare(1);
    process job = start_job(ON_FIRST_GPU "--policy shared", "hold_until_stopped");
    process_await_out(&job, "holding", 1);

    /* The stand-in names an allocation after the process that made it, and this job has one. */
    glob_t found;
    ck_assert(glob("machine/gpu0-*", 0, NULL, &found) == 0 && found.gl_pathc == 1);
    pid_t owner = (pid_t)strtol(strchr(found.gl_pathv[0], '-') + 1, NULL, 10);
    globfree(&found);
    ck_assert(owner > 1 && kill(owner, SIGKILL) == 0);
    assert_contains(finish_job(job, 125), "the GPU owner");
}

TEST(what_cannot_work_is_refused_before_any_rank_starts)
{
    testbed_require_standin();
    prepare_large();
    assert_contains(run_job("--model model.safetensors --device cuda:7", "write_and_look", 2), "cuda:7");
    setenv("STANDIN_MEMORY_MIB", "40", 1);
    assert_contains(run_job(ON_FIRST_GPU "-n 4 --policy clone", "write_and_look", 2), "40.0 MiB");
    setenv("STANDIN_NO_VMM", "1", 1);
    assert_contains(run_job(ON_FIRST_GPU "--policy readonly", "write_and_look", 2), "virtual memory");
    setenv("STANDIN_DRIVER_VERSION", "0", 1);
    assert_contains(run_job(ON_FIRST_GPU, "write_and_look", 2), "no NVIDIA driver");
}

TEST(clones_do_not_rely_on_peer_access)
{
    testbed_require_standin();
    setenv("STANDIN_FALSE_PEERS", "1", 1);
    prepare(3);
    assert_contains(run_job("--model model.safetensors --device cuda -n 3", "write_and_look", 0),
                    "rank 2: cow on 2 sees 10");
}

TEST(auto_is_refused_where_cuda_is_broken_and_counts_cpus_where_there_is_no_gpu)
{
    testbed_require_standin();
    prepare(1);
    setenv("STANDIN_GPUS", "0", 1);
    run_job("-n auto --dry-run", "describe", 0);
    setenv("STANDIN_DRIVER_VERSION", "0", 1);
    run_job("-n auto --dry-run", "describe", 0);
    setenv("STANDIN_DRIVER_VERSION", "11080", 1);
    assert_contains(run_job("-n auto", "describe", 2), "update the driver");
    setenv("RANKRUN_CUDART", "/nowhere/libcudart.so", 1);
    assert_contains(run_job("-n auto", "describe", 2), "correct or unset it");
    run_job("-n cpu --dry-run", "describe", 0);
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    run_job("-n auto --dry-run", "describe", 0);
}

TEST(the_plan_and_the_owner_see_the_gpus_that_the_config_makes_visible)
{
    testbed_require_standin();
    prepare(3);
    setenv("STANDIN_UNTOUCHED_GPUS", "3", 1);
    test_write_file("job.ini", "[env]\nCUDA_VISIBLE_DEVICES = 2\n");
    assert_contains(run_job("-c job.ini " ON_FIRST_GPU "-n 2 --policy shared", "write_and_look", 0),
                    "rank 1: shared on 0 sees 42");
}

static const char *const hiding_lists[] = {"0", "0,2", "-1,1"};

TEST_EACH(a_rank_that_hides_its_own_gpu_is_refused, COUNT_OF(hiding_lists))
{
    testbed_require_standin();
    prepare(3);
    test_write_file("job.ini", test_format("[rank 1]\nenv.CUDA_VISIBLE_DEVICES = %s\n", hiding_lists[_i]));
    assert_contains(run_job("-c job.ini --model model.safetensors --device cuda -n 2", "write_and_look", 2),
                    "rank 1 is on cuda:1, which its env.CUDA_VISIBLE_DEVICES");
    process check = process_run(ARGS(RANKRUN, "-c", "job.ini", "--device", "cuda", "-n", "2", "--check"));
    assert_status(check, 2);
    assert_contains(check.err, "rank 1 is on cuda:1");
}

TEST(a_ranks_visible_gpus_are_read_in_the_machines_numbers)
{
    testbed_require_standin();
    prepare(3);
    setenv("CUDA_VISIBLE_DEVICES", "2,1", 1);
    test_write_file("job.ini", "[rank 0]\nenv.CUDA_VISIBLE_DEVICES = 2\n");
    assert_contains(run_job("-c job.ini " ON_FIRST_GPU, "write_and_look", 0), "rank 0: cow on 0");
    test_write_file("job.ini", "[rank 0]\nenv.CUDA_VISIBLE_DEVICES = 0\n");
    assert_contains(run_job("-c job.ini " ON_FIRST_GPU, "write_and_look", 2), "list \"2\" there");
    test_write_file("job.ini", "[rank 0]\nenv.CUDA_VISIBLE_DEVICES = GPU-a2\n");
    run_job("-c job.ini --dry-run " ON_FIRST_GPU, "write_and_look", 0);
}

TEST(a_gpu_in_exclusive_mode_is_refused_to_more_than_one_process)
{
    testbed_require_standin();
    prepare(2);
    setenv("STANDIN_EXCLUSIVE", "1", 1);
    assert_contains(run_job(ON_FIRST_GPU "--policy shared", "write_and_look", 2),
                    "nvidia-smi -i 0000:fa:00.0 -c DEFAULT");
    assert_contains(run_job("--device cuda:0 -n 2", "describe", 2), "give each rank its own GPU");
    run_job("--model model.safetensors --device cuda -n 2", "describe", 0);
}

TEST(only_gpus_that_get_the_model_get_a_context)
{
    testbed_require_standin();
    prepare(3);
    setenv("STANDIN_UNTOUCHED_GPUS", "7", 1);
    run_job("-n auto --device cuda --dry-run", "describe", 0);
    run_job("-n auto --model model.safetensors --dry-run", "describe", 0);
    setenv("STANDIN_UNTOUCHED_GPUS", "6", 1);
    run_job(ON_FIRST_GPU "-n 2", "write_and_look", 0);
    setenv("STANDIN_UNTOUCHED_GPUS", "4", 1);
    run_job("--model model.safetensors --device cuda -n 2", "write_and_look", 0);
}

TEST(the_gpu_config_gives_each_gpu_a_rank_with_a_frozen_embedding)
{
    testbed_open(1);
    if (access(SOURCE_DIR "/configs/gpu.ini", R_OK) < 0)
        test_skip("it needs the source tree");
    test_write_file("gpu.ini", test_read_file(SOURCE_DIR "/configs/gpu.ini"));
    WRITE_MODEL("model.safetensors", {"embed.weight", .shape = {4}}, {"head.weight", .shape = {4}});
    char *output = run_job("-c gpu.ini --model model.safetensors", "describe", 0);
    for (int i = 0; i < gpus.count; i++) {
        assert_contains(output, test_format("rank %d: embed.weight is readonly on %d", i, i));
        assert_contains(output, test_format("rank %d: head.weight is clone on %d", i, i));
    }
}

static double loss_after(const char *output, const char *label)
{
    assert_contains(output, label);
    return strtod(strstr(output, label) + strlen(label), NULL);
}

TEST_EACH(the_cuda_example_learns, 2)
{
    testbed_open(1);
    if (getenv("STANDIN_DIR"))
        test_skip("the stand-in runs no kernels");
    if (access(program("bytelm_cuda"), X_OK) < 0)
        test_skip("the example was not built, for lack of nvcc");
    test_write_file("text", "the quick brown fox jumps over the lazy dog, and then does it all again");
    finish_job(process_start(ARGS(program("bytelm"), "init", "model.safetensors"), NULL), 0);
    process job = process_start(ARGS(program("rankrun"), "--start-method", test_start_method(), "-n", "2", "--device",
                                     "cuda:0", "--model", "model.safetensors", "--policy", _i ? "shared" : "clone",
                                     "--policy", "embed.*=readonly", program("bytelm_cuda"), "text", "200"),
                                NULL);
    char *output = finish_job(job, 0);
    ck_assert_double_lt(loss_after(output, "step 200: loss "), loss_after(output, "step 1: loss ") / 2);
}

TEST_ONCE(a_gpu_bundle_is_kept_and_comes_back_on_the_host)
{
    prepare(1);
    finish_job(start_job("-n 2 --device cuda:0 --model model.safetensors", "keep_and_restore"), 0);
}
