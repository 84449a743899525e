/* Collectives between nodes that Open MPI and MPICH place on this machine. Each test runs with both. */
#include <stdlib.h>
#include <unistd.h>

#include "support/process.h"

enum {
    MPI_COUNT = 2 /* Open MPI and MPICH */
};

/* What mpirun starts on a node. */
#define NODE(launcher, ranks, ...)                                                                                     \
    launcher, "--start-method", test_start_method(), "--master-addr", "127.0.0.1", "-n", ranks, program, __VA_ARGS__

static const char program[] = BIN_DIR "/rank_collectives";
static const char launcher[] = RANKRUN;

static const char *const settings[][2] = {
    {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
    {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
    {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
    {"OMPI_MCA_odls_base_sigkill_timeout", "0"},
    /* Sockets, as between real nodes, but on the loopback alone. */
    {"OMPI_MCA_btl", "self,tcp"},
    {"OMPI_MCA_btl_tcp_if_include", "lo"},
    {"OMPI_MCA_oob_tcp_if_include", "lo"},
    {"UCX_NET_DEVICES", "lo"},
    {"ASAN_OPTIONS", "detect_leaks=0"}, /* both MPIs leak */
};

/* Debian's names tell the two apart. */
static const char *mpirun_or_skip(int number)
{
    const char *name = number == 0 ? "openmpi" : "mpich";
    const char *mpirun = test_format("/usr/bin/mpirun.%s", name);
    if (access(mpirun, X_OK) != 0)
        test_skip(test_format("there is no %s", mpirun));
    if (access(test_format("%s/lib/librankrun-%s.so", BUILD_DIR, name), F_OK) != 0)
        test_skip(test_format("the plug-in for %s was not built", name));
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++)
        setenv(settings[i][0], settings[i][1], true);
    setenv("TMPDIR", ".", true);
    return mpirun;
}

TEST_EACH(three_nodes_give_the_bits_of_one, MPI_COUNT)
{
    process job = process_run(ARGS(mpirun_or_skip(_i), "-n", "3", NODE(launcher, "2", "results")));
    assert_status(job, 0);
    ck_assert_int_eq(text_count(job.out, "results: 0 ok"), 6);
    ck_assert_int_eq(text_count(job.out, "\n"), 6);
}

TEST_EACH_ONCE(nodes_of_one_rank_give_the_bits_of_one_node, MPI_COUNT)
{
    process job = process_run(ARGS(mpirun_or_skip(_i), "-n", "2", NODE(launcher, "1", "results")));
    assert_status(job, 0);
    ck_assert_int_eq(text_count(job.out, "results: 0 ok"), 2);
}

TEST_EACH_ONCE(a_disagreement_on_one_node_is_told_to_all, MPI_COUNT)
{
    process job = process_run(ARGS(mpirun_or_skip(_i), "-n", "2", NODE(launcher, "2", "disagree")));
    assert_status(job, 0);
    ck_assert_int_eq(text_count(job.out, "but rank 3 called allreduce(count 5, I64, sum)"), 4);
    ck_assert_int_eq(text_count(job.out, "root: 1 "), 4);
    ck_assert_int_eq(text_count(job.out, "afterwards: 0 ok"), 4);
}

TEST_ONCE(shared_memory_on_one_node_is_refused_on_all)
{
    process job = process_run(ARGS(mpirun_or_skip(1), "-n", "2", NODE(launcher, "2", "shared")));
    assert_status(job, 0);
    ck_assert_int_eq(text_count(job.out, ": 1 ranks 2 and 3 passed the same shared memory"), 4L * 4);
    ck_assert_int_eq(text_count(job.out, "afterwards: 0 ok"), 4);
}

TEST_EACH(a_rank_that_leaves_is_named_on_every_node, 6)
{
    const char *const ways[][2] = {{"exit", "0"}, {"finalize", "2"}, {"exit", "3"}};
    const char *how = ways[_i / 2][0], *leaver = ways[_i / 2][1];
    process job = process_run(ARGS(mpirun_or_skip(_i % 2), "-n", "2", NODE(launcher, "2", how, leaver)));
    assert_status(job, 0);
    ck_assert_int_eq(text_count(job.out, test_format(": 4 rank %s is gone", leaver)), 6);
}

TEST_EACH(a_node_that_leaves_before_the_first_collective_is_named, MPI_COUNT)
{
    process job = process_run(ARGS(mpirun_or_skip(_i), "-n", "1", NODE(launcher, "1", "barrier"), ":", "-n", "1",
                                   launcher, "--master-addr", "127.0.0.1", BIN_DIR "/rank_collectives", "nothing"));
    assert_status(job, 0);
    assert_contains(job.out, "barrier: 4 rank 1 is gone");
}

TEST_EACH(a_failing_rank_ends_the_job_without_waiting_for_the_others, MPI_COUNT)
{
    process job = process_run(ARGS(mpirun_or_skip(_i), "-n", "2", NODE(launcher, "2", "fail", "2")));
    process_reap_orphans();
    ck_assert_int_ne(job.status, 0);
    assert_lacks(job.err, "is wrong");
    assert_contains(job.out, "rank 2: failing");
}

TEST_EACH_ONCE(nodes_of_different_sizes_are_refused, MPI_COUNT)
{
    process job = process_run(ARGS(mpirun_or_skip(_i), "-n", "1", NODE(launcher, "1", "barrier"), ":", "-n", "1",
                                   NODE(launcher, "2", "barrier")));
    assert_status(job, 0);
    ck_assert_int_eq(text_count(job.out, "give every node the same number"), 3);
}

TEST_ONCE(a_missing_plug_in_is_explained_to_every_rank)
{
    const char *mpirun = mpirun_or_skip(1);
    process copy = process_run(ARGS("/bin/cp", launcher, test_format("%s/lib/librankrun.so.0", BUILD_DIR), "."));
    assert_status(copy, 0);
    setenv("LD_LIBRARY_PATH", ".", true);
    process job = process_run(ARGS(mpirun, "-n", "2", NODE("./rankrun", "2", "barrier")));
    assert_status(job, 0);
    ck_assert_int_eq(text_count(job.out, "barrier: 6 collectives between nodes need librankrun-mpich.so"), 4);
}
