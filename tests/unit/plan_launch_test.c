/* The command line and the environment that each rank starts with. */
#include <stdlib.h>

#include "base/scoped.h"
#include "plan/launch.h"
#include "support/plan_rig.h"

static const char *joined(char *const *words)
{
    const char *text = "|";
    for (; *words; words++)
        text = test_format("%s%s|", text, *words);
    return text;
}

static const struct {
    const char *flags;
    const char *argv;
    size_t first_argument;
} commands[] = {
    {"./train -x", "|./train|-x|", 1},
    {"train.py -x", "|py|-u|train.py|-x|", 3},
    {"--start-method fork train.py", "|py|-u|train.py|", 3},
    {"-m pkg.train -x", "|py|-u|-m|pkg.train|-x|", 4},
    {"--no-python train.py", "|train.py|", 1},
    {"--run-path /abs/train", "|py|-u|/abs/train|", 3},
    {"--start-method forkserver ./train -x", "|./train|-x|", 1},
    {"--start-method forkserver train.py -x",
     "|py|-u|-c|" LAUNCH_FORK_SERVER "|--preload|auto|--script|train.py|--|-x|", 9},
    {"--start-method forkserver --preload none -m t", "|py|-u|-c|" LAUNCH_FORK_SERVER "|--preload|none|--module|t|--|",
     9},
    {"t ${local_rank}/${local_rank} $local_rank ${rank}", "|t|11/11|$local_rank|${rank}|", 1},
};

TEST_EACH(the_command_is_run_as_its_kind_asks, COUNT_OF(commands))
{
    plan_rig *rig = plan_rig_create(NULL);
    assert_ok(plan_rig_plan(rig, "[job]\nranks = 12\n", commands[_i].flags));
    launch start;
    char **argv = NULL;
    assert_ok(launch_prepare(&rig->plan, "py", rig->envp, &start));
    assert_ok(launch_rank_argv(&start, 11, &argv));
    ck_assert_str_eq(joined(argv), commands[_i].argv);
    ck_assert_uint_eq(start.first_argument, commands[_i].first_argument);
    ck_assert(start.is_python == (commands[_i].first_argument > 1));
    free(argv);
    launch_free(&start);
    plan_rig_free(rig);
}

TEST(local_rank_is_refused_where_one_process_would_read_it_for_all)
{
    plan_rig *rig = plan_rig_create(NULL);
    assert_fails(plan_rig_plan(rig, "", "--start-method fork t --gpu=${local_rank}"), RANKRUN_E_INVALID,
                 "cannot be replaced under the fork start method");
    assert_fails(plan_rig_plan(rig, "", "--start-method forkserver t${local_rank}"), RANKRUN_E_INVALID,
                 "in the program's name");
    assert_ok(plan_rig_plan(rig, "", "--start-method forkserver t ${local_rank}"));
    plan_rig_free(rig);
}

/* A rank's whole environment, or for a negative rank the template's. */
static const char *environment_of(const plan_rig *rig, int local_rank)
{
    launch start;
    env_list own = {0};
    char **envp = NULL;
    assert_ok(launch_prepare(&rig->plan, "py", rig->envp, &start));
    if (local_rank < 0)
        assert_ok(env_list_settle(&own));
    else
        assert_ok(launch_rank_env(&start, local_rank, &(launch_attempt){2, 4711, "run"}, &own));
    assert_ok(env_list_merge(&start.common_env, &own, &envp));
    const char *text = joined(envp);
    free(envp);
    env_list_free(&own);
    launch_free(&start);
    return text;
}

TEST(a_rank_gets_each_of_torchruns_variables_once)
{
    plan_rig *rig = plan_rig_create(NULL);
    rig->envp = (char *[]){"RANK=77", "MASTER_PORT=1", "KEPT=first", "KEPT=second", NULL};
    assert_ok(plan_rig_plan(rig, "", "-n 3 --nnodes 2 --node-rank 1 --master-addr head --role trainer t"));
    const char *text = environment_of(rig, 2);
    assert_contains(text, "|GROUP_RANK=1|GROUP_WORLD_SIZE=2|KEPT=first|LOCAL_RANK=2|LOCAL_WORLD_SIZE=3|"
                          "MASTER_ADDR=head|MASTER_PORT=4711|OMP_NUM_THREADS=1|RANK=5|");
    assert_contains(text, "|ROLE_NAME=trainer|ROLE_RANK=5|ROLE_WORLD_SIZE=6|TORCHELASTIC_MAX_RESTARTS=0|"
                          "TORCHELASTIC_RESTART_COUNT=2|TORCHELASTIC_RUN_ID=run|TORCHELASTIC_USE_AGENT_STORE=False|"
                          "TORCH_NCCL_ASYNC_ERROR_HANDLING=1|WORLD_SIZE=6|");
    plan_rig_free(rig);
}

TEST(a_template_inherits_nothing_that_tells_a_rank_or_an_attempt)
{
    plan_rig *rig = plan_rig_create(NULL);
    rig->envp = (char *[]){"RANK=77", "LOCAL_RANK=7", "MASTER_PORT=1", NULL};
    assert_ok(plan_rig_plan(rig, "", "-n 2 t"));
    const char *text = environment_of(rig, -1);
    assert_lacks(text, "|RANK=");
    assert_lacks(text, "|LOCAL_RANK=");
    assert_lacks(text, "|MASTER_PORT=");
    assert_contains(text, "|WORLD_SIZE=2|");
    plan_rig_free(rig);
}

TEST(a_ranks_section_beats_env_which_beats_what_is_inherited)
{
    plan_rig *rig = plan_rig_create(NULL);
    rig->envp = (char *[]){"A=inherited", "A1=inherited", "TORCH_NCCL_ASYNC_ERROR_HANDLING=0", NULL};
    assert_ok(plan_rig_plan(rig, "[rank 1]\nenv.A = own\n[env]\nA = common\n", "-n 2 t"));
    assert_contains(environment_of(rig, 0), "|A=common|A1=inherited|");
    assert_contains(environment_of(rig, 1), "|A=own|A1=inherited|");
    assert_contains(environment_of(rig, 1), "|TORCH_NCCL_ASYNC_ERROR_HANDLING=0|");
    plan_rig_free(rig);
}

TEST(a_variable_that_the_launcher_sets_is_refused_with_its_setting)
{
    plan_rig *rig = plan_rig_create(NULL);
    assert_fails(plan_rig_plan(rig, "[env]\nMASTER_PORT = 1\n[rank 0]\nenv.RANK = 3\n", "t"), RANKRUN_E_INVALID,
                 "job.ini:2: rankrun sets MASTER_PORT itself; set master_port");
    assert_contains(plan_rig_faults(rig), "job.ini:4: rankrun sets RANK itself");
    plan_rig_free(rig);
}

TEST(the_thread_count_follows_the_binding_unless_the_user_gave_one)
{
    plan_rig *rig = plan_rig_create(NULL);
    assert_ok(plan_rig_plan(rig, "", "t"));
    assert_lacks(environment_of(rig, 0), "OMP_NUM_THREADS");
    assert_ok(plan_rig_plan(rig, "", "-n 2 --bind cores t"));
    assert_contains(environment_of(rig, 1), "|OMP_NUM_THREADS=2|");
    rig->envp = (char *[]){"OMP_NUM_THREADS=9", NULL};
    assert_contains(environment_of(rig, 1), "|OMP_NUM_THREADS=9|");
    plan_rig_free(rig);
}

TEST(only_a_virtual_local_rank_changes_which_gpus_are_visible)
{
    plan_rig *rig = plan_rig_create(NULL);
    plan_rig_add_gpus(rig, 2);
    assert_ok(plan_rig_plan(rig, "", "-n 3 --virtual-local-rank t"));
    assert_contains(environment_of(rig, 2), "|CUDA_VISIBLE_DEVICES=2|");
    assert_contains(environment_of(rig, 2), "|LOCAL_RANK=0|");

    rig->envp = (char *[]){"CUDA_VISIBLE_DEVICES=0", "HIP_VISIBLE_DEVICES=4,5,6,7", NULL};
    assert_contains(environment_of(rig, 2), "|CUDA_VISIBLE_DEVICES=6|");
    assert_contains(environment_of(rig, 2), "|HIP_VISIBLE_DEVICES=6|");
    rig->envp = (char *[]){"CUDA_VISIBLE_DEVICES=5, GPU-ab", NULL};
    launch start;
    assert_fails(launch_prepare(&rig->plan, "py", rig->envp, &start), RANKRUN_E_INVALID, "no GPU for local rank 2");
    launch_free(&start);
    assert_ok(plan_rig_plan(rig, "", "-n 4 --virtual-local-rank --device cuda t"));
    assert_contains(environment_of(rig, 3), "|CUDA_VISIBLE_DEVICES=GPU-ab|");
    assert_ok(plan_rig_plan(rig, "", "-n 4 --device cuda t"));
    assert_contains(environment_of(rig, 3), "|CUDA_VISIBLE_DEVICES=5, GPU-ab|");
    plan_rig_free(rig);
}
