/* Ranks really run where the plan puts them. tests/cluster/numa_guest.sh checks the same on two nodes. */
#include <numaif.h>
#include <sched.h>

#include "base/scoped.h"
#include "placement/topology.h"
#include "support/deny.h"
#include "support/process.h"

static const char program[] = BIN_DIR "/rank_placement";

typedef struct {
    int first;
    int second;
    int planned_node; /* of their memory */
    int node; /* the same as a bound rank sees it: -1 where the system has no memory policies, or forbids them */
} cpu_pair;

/* Confines the test, and so the launcher, to two CPUs on different cores of one node, as taskset would. */
static cpu_pair confine_to_two_cores(void)
{
    static machine host;
    assert_ok(machine_probe(MACHINE_TOPOLOGY, GPUS_NONE, &host));
    const cpu_info *first = &host.cpus[0], *second = NULL;
    for (size_t i = 1; i < host.cpu_count && !second; i++)
        if (host.cpus[i].node == first->node && host.cpus[i].core != first->core)
            second = &host.cpus[i];
    if (!second)
        test_skip("it needs two cores on one node");
    id_mask both = {0};
    mask_add(&both, first->id);
    mask_add(&both, second->id);
    ck_assert_int_eq(sched_setaffinity(0, sizeof both, (cpu_set_t *)&both), 0);
    ck_assert_int_eq(unsetenv("OMP_NUM_THREADS"), 0);
    int node = topology_find_node(&host, first->node)->memory_node;
    return (cpu_pair){first->id, second->id, node, get_mempolicy(NULL, NULL, 0, NULL, 0) == 0 ? node : -1};
}

static void assert_on_cpu(const process *job, int rank, int cpu, int node)
{
    assert_contains(job->out, test_format("rank %d: CPUs %d, node %d, threads 1\n", rank, cpu, node));
}

TEST(by_default_ranks_keep_the_callers_cpus)
{
    cpu_pair cpus = confine_to_two_cores();
    process job = process_run(JOB("-n", "2", program));
    assert_status(job, 0);
    ck_assert_int_eq(text_count(job.out, test_format("CPUs %d %d, node -1, threads 1\n", cpus.first, cpus.second)), 2);
}

TEST(ranks_are_spread_over_the_allowed_cores_and_share_them_when_there_are_too_few)
{
    cpu_pair cpus = confine_to_two_cores();
    process job = process_run(JOB("-n", "4", "--bind", "cores", program));
    assert_status(job, 0);
    for (int rank = 0; rank < 4; rank++)
        assert_on_cpu(&job, rank, rank < 2 ? cpus.first : cpus.second, cpus.node);
    if (cpus.node >= 0)
        ck_assert_str_eq(job.err, "");
}

TEST(a_bound_rank_gets_a_thread_for_each_core_unless_the_user_says_otherwise)
{
    cpu_pair cpus = confine_to_two_cores();
    process job = process_run(JOB("--bind", "numa", program));
    assert_contains(job.out,
                    test_format("rank 0: CPUs %d %d, node %d, threads 2\n", cpus.first, cpus.second, cpus.node));
    ck_assert_int_eq(setenv("OMP_NUM_THREADS", "7", 1), 0);
    job = process_run(JOB("--bind", "numa", program));
    assert_contains(job.out, "threads 7\n");
}

TEST(an_openmp_runtime_that_was_loaded_before_the_fork_has_the_ranks_thread_count)
{
    ck_assert_int_eq(unsetenv("OMP_NUM_THREADS"), 0);
    test_write_file("job.ini", "[job]\nranks = 2\n[rank 1]\nenv.OMP_NUM_THREADS = 5\n");
    process job = process_run(JOB("-c", "job.ini", program, "openmp"));
    assert_status(job, 0);
    if (job.out[0] == '\0')
        test_skip("there is no libgomp");
    assert_contains(job.out, "rank 0: OpenMP has 1\n");
    assert_contains(job.out, "rank 1: OpenMP has 5\n");
}

TEST(named_cpus_bind_that_rank_and_no_other)
{
    cpu_pair cpus = confine_to_two_cores();
    test_write_file("job.ini", test_format("[job]\nranks = 2\n[rank 0]\ncpus = %d\n", cpus.second));
    process job = process_run(JOB("-c", "job.ini", program));
    assert_status(job, 0);
    assert_on_cpu(&job, 0, cpus.second, cpus.node);
    assert_contains(job.out, test_format("rank 1: CPUs %d %d, node -1", cpus.first, cpus.second));
}

TEST(a_cpu_or_node_that_is_not_available_is_refused_before_any_rank_starts)
{
    test_write_file("job.ini", "[rank 0]\ncpus = 4000\nnuma_node = 1000\n");
    process job = process_run(JOB("-c", "job.ini", program));
    assert_status(job, 2);
    assert_contains(job.err, "job.ini:2: CPU 4000 is not available");
    assert_contains(job.err, "job.ini:3: NUMA node 1000 is not available");
    ck_assert_str_eq(job.out, "");
}

TEST_EACH(the_bindings_are_shown, 2)
{
    cpu_pair cpus = confine_to_two_cores();
    process job = process_run(JOB("-n", "2", "--bind", "cores", _i == 0 ? "--dry-run" : "-v", program));
    assert_status(job, 0);
    assert_contains(_i == 0 ? job.out : job.err, test_format("CPU %d, node %d", cpus.second, cpus.planned_node));
}

TEST(a_rank_for_each_cpu_counts_only_the_allowed_ones)
{
    id_mask one = {0};
    mask_add(&one, confine_to_two_cores().second);
    ck_assert_int_eq(sched_setaffinity(0, sizeof one, (cpu_set_t *)&one), 0);
    process job = process_run(JOB("-n", "cpu", program));
    assert_status(job, 0);
    ck_assert_int_eq(text_count(job.out, "rank "), 1);
}

TEST_EACH(where_memory_policy_is_forbidden_the_job_warns_once_and_runs_on_its_cpus, 2)
{
    cpu_pair cpus = confine_to_two_cores();
    bool has_model = _i == 1;
    if (has_model)
        ck_assert_int_eq(process_run(ARGS(program, "model", "model.safetensors")).status, 0);
    test_write_file("job.ini", has_model ? "[model]\npath = model.safetensors\n" : "");
    if (!deny_memory_policies(EPERM))
        test_skip(NO_SECCOMP);
    process job = process_run(JOB("-c", "job.ini", "-n", "2", "--bind", "cores", program));
    assert_status(job, 0);
    assert_on_cpu(&job, 0, cpus.first, -1);
    assert_on_cpu(&job, 1, cpus.second, -1);
    ck_assert_msg(text_count(job.err, "cannot choose the NUMA node") == 1, "stderr: %s", job.err);
}

TEST(a_kernel_without_numa_is_no_cause_for_a_warning)
{
    cpu_pair cpus = confine_to_two_cores();
    if (!deny_memory_policies(ENOSYS))
        test_skip(NO_SECCOMP);
    process job = process_run(JOB("-n", "2", "--bind", "cores", program));
    assert_status(job, 0);
    assert_on_cpu(&job, 1, cpus.second, -1);
    ck_assert_str_eq(job.err, "");
}
