/* Ranks get their place from an engine's variables, and never see those. tests/cluster/two_hosts.sh runs the engines
 * themselves. */
#include <stdlib.h>

#include "support/process.h"

static const char program[] = BIN_DIR "/rank_engines";
static const char launcher[] = RANKRUN;

#define SRUN                                                                                                           \
    "SLURM_JOB_ID=77 SLURM_STEP_ID=3 SLURM_STEP_NODELIST=gpu[08-10] SLURM_STEP_NUM_NODES=3 SLURM_STEP_NUM_TASKS=3 "    \
    "SLURM_NTASKS=3 SLURM_PROCID=2 SLURM_LOCALID=0"

/* "NAME=VALUE NAME=VALUE", for this test's process and so for the launcher. */
static void set_variables(const char *variables)
{
    char *rest = test_format("%s", variables);
    while (rest)
        ck_assert_int_eq(putenv(strsep(&rest, " ")), 0);
}

TEST(a_slurm_step_places_the_node_and_its_task_variables_are_hidden)
{
    set_variables(SRUN);
    process job = process_run(JOB("-n", "2", program, "GROUP_RANK", "MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID",
                                  "SLURM_JOB_ID", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_NTASKS", "RANKRUN_MPI"));
    assert_status(job, 0);
    for (int rank = 4; rank < 6; rank++)
        assert_contains(job.out, test_format("%d/6 GROUP_RANK=2 MASTER_ADDR=gpu08 MASTER_PORT=29500 "
                                             "TORCHELASTIC_RUN_ID=slurm-77.3 SLURM_JOB_ID=77 SLURM_NTASKS=6\n",
                                             rank));
}

TEST(in_a_batch_script_with_no_step_the_job_is_one_node)
{
    set_variables("SLURM_JOB_ID=77 SLURM_JOB_NODELIST=gpu[08-10] SLURM_NNODES=3 SLURM_NTASKS=3 SLURM_PROCID=0");
    process job = process_run(JOB("-n", "2", program, "MASTER_ADDR", "SLURM_PROCID"));
    assert_status(job, 0);
    assert_contains(job.out, "1/2 MASTER_ADDR=127.0.0.1\n");
}

TEST(only_local_rank_0_keeps_the_mpi_launchers_variables)
{
    set_variables("OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_RANK=1 PMIX_RANK=1");
    process job = process_run(JOB("-n", "2", "--master-addr", "localhost", program, "RANKRUN_MPI",
                                  "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "RANKRUN_OUTER_PMIX_RANK"));
    assert_status(job, 0);
    assert_contains(job.out, "2/4 RANKRUN_MPI=openmpi RANKRUN_OUTER_PMIX_RANK=1\n");
    assert_contains(job.out, "3/4 RANKRUN_MPI=openmpi\n");
}

TEST(an_outer_torchruns_place_store_and_restart_count_reach_the_ranks)
{
    set_variables("TORCHELASTIC_RUN_ID=outer RANK=1 LOCAL_RANK=0 WORLD_SIZE=2 MASTER_ADDR=localhost MASTER_PORT=4242 "
                  "TORCHELASTIC_USE_AGENT_STORE=True TORCHELASTIC_RESTART_COUNT=2 TORCHELASTIC_MAX_RESTARTS=5 "
                  "PET_NNODES=1:4 PET_NPROC_PER_NODE=1");
    process job = process_run(JOB("-n", "2", program, "LOCAL_RANK", "MASTER_PORT", "TORCHELASTIC_USE_AGENT_STORE",
                                  "TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_MAX_RESTARTS"));
    assert_status(job, 0);
    assert_contains(job.out, "3/4 LOCAL_RANK=1 MASTER_PORT=4242 TORCHELASTIC_USE_AGENT_STORE=True "
                             "TORCHELASTIC_RESTART_COUNT=2 TORCHELASTIC_MAX_RESTARTS=5\n");
}

TEST(kubernetes_variables_place_the_node)
{
    set_variables("PET_NNODES=4 PET_NODE_RANK=3 PET_NPROC_PER_NODE=2 PET_MASTER_ADDR=pod-0 PET_MASTER_PORT=23456");
    process job = process_run(JOB(program, "MASTER_ADDR", "MASTER_PORT"));
    assert_status(job, 0);
    assert_contains(job.out, "7/8 MASTER_ADDR=pod-0 MASTER_PORT=23456\n");
}

TEST(a_rankrun_that_a_rank_starts_is_a_job_of_its_own)
{
    set_variables(SRUN " PET_NNODES=3");
    process job = process_run(
        ARGS(launcher, "-n", "2", launcher, "--start-method", test_start_method(), "-n", "3", program, "MASTER_ADDR"));
    assert_status(job, 0);
    ck_assert_int_eq(text_count(job.out, "2/3 MASTER_ADDR=127.0.0.1\n"), 2);
}

TEST(a_torchrun_that_a_rank_starts_places_the_rankrun_under_it)
{
    process job =
        process_run(ARGS(launcher, "env", "TORCHELASTIC_RUN_ID=between", "RANK=1", "WORLD_SIZE=2", "MASTER_PORT=4242",
                         launcher, "--start-method", test_start_method(), "-n", "2", program, "MASTER_PORT"));
    assert_status(job, 0);
    assert_contains(job.out, "3/4 MASTER_PORT=4242\n");
}

TEST_ONCE(a_place_that_cannot_work_is_refused_with_every_fault_before_any_rank_starts)
{
    set_variables("PMI_SIZE=2 PMI_RANK=1");
    process job = process_run(JOB("--master-port", "0", program));
    assert_status(job, 2);
    assert_contains(job.err, "--master-addr");
    assert_contains(job.err, "port 0 picks a free port");
    ck_assert_str_eq(job.out, "");
}
