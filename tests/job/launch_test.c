/* What a rank is started with, and the status that the job ends with. */
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/scoped.h"
#include "plan/launch.h"
#include "support/probe.h"

TEST(each_rank_knows_its_place_from_the_library_and_from_torchruns_variables)
{
    unsetenv("OMP_NUM_THREADS");
    setenv("RANK", "77", 1);
    const char *out = probe_output("-n 3 --master-port 29611 --rdzv-id run7",
                                   "place env=RANK env=LOCAL_RANK env=WORLD_SIZE env=MASTER_PORT env=OMP_NUM_THREADS "
                                   "env=TORCHELASTIC_RUN_ID env=TORCHELASTIC_USE_AGENT_STORE");
    for (int rank = 0; rank < 3; rank++) {
        assert_contains(out, test_format("%d of 3, local %d of 3, restart 0\n", rank, rank));
        assert_contains(out, test_format("%d RANK=%d\n", rank, rank));
        assert_contains(out, test_format("%d LOCAL_RANK=%d\n", rank, rank));
    }
    const char *const common[] = {" WORLD_SIZE=3\n", " MASTER_PORT=29611\n", " OMP_NUM_THREADS=1\n", "_RUN_ID=run7\n",
                                  "_USE_AGENT_STORE=False\n"};
    for (size_t i = 0; i < COUNT_OF(common); i++)
        ck_assert_msg(text_count(out, common[i]) == 3, "not every rank has%s%s", common[i], out);
}

TEST(a_ranks_own_variables_reach_no_other_rank)
{
    setenv("KEPT", "inherited", 1);
    unsetenv("B");
    test_write_file("job.ini", "[env]\nA = common\n[rank 0]\nenv.A = own\nenv.B = a=b c\n");
    const char *out = probe_output("-n 2 -c job.ini", "env=A env=B env=KEPT");
    const char *const lines[] = {"0 A=own\n", "0 B=a=b c\n", "1 A=common\n", "1 B=(unset)\n", "1 KEPT=inherited\n"};
    for (size_t i = 0; i < COUNT_OF(lines); i++)
        assert_contains(out, lines[i]);
}

TEST(a_virtual_local_rank_does_not_confuse_the_library)
{
    unsetenv("CUDA_VISIBLE_DEVICES");
    const char *out =
        probe_output("-n 2 --virtual-local-rank", "place env=LOCAL_RANK env=CUDA_VISIBLE_DEVICES barrier");
    assert_contains(out, "1 of 2, local 1 of 2");
    assert_contains(out, "1 LOCAL_RANK=0\n");
    assert_contains(out, "1 CUDA_VISIBLE_DEVICES=1\n");
}

TEST(arguments_arrive_as_typed)
{
    process job = process_run(JOB(PROBE, "echo=two  words", "echo=", "echo=$HOME * '\"", "echo=--help"));
    assert_status(job, 0);
    ck_assert_str_eq(job.out, "0 echo [two  words]\n0 echo []\n0 echo [$HOME * '\"]\n0 echo [--help]\n");
}

TEST(local_rank_in_an_argument_is_replaced_or_else_refused)
{
    process job = process_run(probe_command("-n 2", "echo=gpu${local_rank}"));
    if (test_start_method_is("fork")) {
        assert_status(job, 2);
        assert_contains(job.err, "${local_rank} cannot be replaced");
        return;
    }
    assert_status(job, 0);
    assert_contains(job.out, "0 echo [gpu0]\n");
    assert_contains(job.out, "1 echo [gpu1]\n");
}

TEST(a_config_finds_its_model_beside_itself_and_runs_its_command_where_the_caller_is)
{
    const model_tensor stored = {"a", .shape = {4}, .value = 7};
    model_write("jobs/m.safetensors", &stored, 1);
    test_write_file("jobs/job.ini",
                    test_format("[job]\ncommand = '%s' model dump\nranks = 2\n[model]\npath = m.safetensors\n", PROBE));
    process job = process_run(JOB("-c", "jobs/job.ini"));
    assert_status(job, 0);
    probe_check_dump(1, &stored);
}

static const char *const wrappers[] = {"exec \"$0\" \"$@\"", "\"$0\" \"$@\"; exit $?"};

TEST_EACH(a_rank_may_run_behind_a_shell, COUNT_OF(wrappers))
{
    model_write_many("m.safetensors", 3, 8);
    process job = process_run(JOB("-n", "2", "--model", "m.safetensors", "sh", "-c", wrappers[_i], PROBE, "model",
                                  "check_numbered", "barrier", "1:exit=9"));
    assert_status(job, 9);
    assert_contains(job.out, "0 checked 3 tensors\n");
    assert_contains(job.out, "1 checked 3 tensors\n");
}

TEST(a_rank_stays_in_the_job_until_its_last_finalize)
{
    const char *out = probe_output("-n 2", "1:init 1:finalize barrier 1:finalize try_barrier");
    assert_contains(out, "1 barrier: rankrun_barrier() was called after rankrun_finalize()");
    assert_contains(strstr(out, "0 barrier: "), "rank 1");
}

static const struct {
    const char *steps;
    int status;
} endings[] = {
    {"barrier", 0},
    {"2:exit=7 pause", 7},
    {"0:exit=255 pause", 255},
    {"1:raise=9 pause", 128 + SIGKILL},
    {"0:exit=0 1:exit=0 try_barrier exit=3", 3},
    {"1:exit=5 barrier", 5}, /* and not the status of those that were told it was gone */
};

TEST_EACH(the_job_ends_with_the_status_of_its_first_failure, COUNT_OF(endings))
{
    process job = process_run(probe_command("-n 3", endings[_i].steps));
    assert_status(job, endings[_i].status);
}

TEST(a_program_that_cannot_be_run_gives_the_shells_status)
{
    process missing = process_run(JOB("-n", "2", "./missing"));
    assert_status(missing, 127);
    assert_contains(missing.err, "./missing");
    test_write_file("plain", "#!/bin/sh\n");
    process plain = process_run(JOB("-n", "2", "./plain"));
    assert_status(plain, 126);
    assert_contains(plain.err, "./plain");
}

TEST(a_python_script_runs_under_python_exec)
{
    test_write_file("python", "#!/bin/sh\necho \"$@\"\nexit 3\n");
    ck_assert_int_eq(chmod("python", 0755), 0);
    setenv("PYTHON_EXEC", "./python", 1);
    process job = process_run(JOB("train.py", "--steps", "5"));
    assert_status(job, 3);
    ck_assert_str_eq(job.out, test_start_method_is("forkserver") ? "-u -c " LAUNCH_FORK_SERVER
                                                                   " --preload auto --script train.py -- --steps 5\n"
                                                                 : "-u train.py --steps 5\n");
}

TEST(a_rank_may_start_a_job_of_its_own)
{
    process job = process_run(
        ARGS(RANKRUN, "-n", "2", RANKRUN, "--start-method", test_start_method(), "-n", "3", PROBE, "barrier", "place"));
    assert_status(job, 0);
    ck_assert_int_eq(text_count(job.out, "2 of 3, local 2 of 3"), 2);
}
