/* Collectives in whole jobs that do not use MPI. */
#include "support/process.h"

static const char program[] = BIN_DIR "/rank_collectives";

TEST_EACH(every_rank_gets_the_reference_bits, 2)
{
    int ranks = _i == 0 ? 3 : 9;
    process job = process_run(JOB("-n", test_format("%d", ranks), program, "results"));
    assert_status(job, 0);
    ck_assert_int_eq(text_count(job.out, "results: 0 ok"), ranks);
}

TEST_ONCE(a_program_with_no_launcher_has_no_rank_to_disagree_with)
{
    process alone = process_run(ARGS(program, "disagree"));
    assert_status(alone, 0);
    ck_assert_int_eq(text_count(alone.out, ": 0 ok"), 3);
}

TEST_ONCE(ranks_that_disagree_get_errors_and_go_on)
{
    process job = process_run(JOB("-n", "3", program, "disagree"));
    assert_status(job, 0);
    ck_assert_int_eq(text_count(job.out, "count: 1 ranks disagree on the count"), 3);
    ck_assert_int_eq(text_count(job.out, "root: 1 "), 3);
    ck_assert_int_eq(text_count(job.out, "afterwards: 0 ok"), 3);
}

TEST_EACH(shared_memory_is_refused_in_every_rank_only_where_the_result_would_be_wrong, 2)
{
    int ranks = _i == 0 ? 3 : 9;
    process job = process_run(JOB("-n", test_format("%d", ranks), program, "shared"));
    assert_status(job, 0);
    char *refusal = test_format(": 1 ranks %d and %d passed the same shared memory", ranks - 2, ranks - 1);
    ck_assert_int_eq(text_count(job.out, refusal), 4L * ranks);
    ck_assert_int_eq(text_count(job.out, "afterwards: 0 ok"), ranks);
}

TEST_EACH(a_rank_that_leaves_is_named_to_the_others, 2)
{
    process job = process_run(JOB("-n", "3", program, _i == 0 ? "exit" : "finalize", "1"));
    assert_status(job, 0);
    ck_assert_int_eq(text_count(job.out, "allreduce: 4 rank 1 is gone"), 2);
    ck_assert_int_eq(text_count(job.out, "barrier: 4 rank 1 is gone"), 2);
}

TEST_ONCE(nodes_that_mpi_did_not_place_get_no_partial_result)
{
    process job = process_run(
        JOB("--nnodes", "2", "--node-rank", "1", "--master-addr", "127.0.0.1", "-n", "2", program, "barrier"));
    assert_status(job, 0);
    ck_assert_int_eq(text_count(job.out, "barrier: 6 collectives cross nodes over MPI"), 2);
}

TEST(a_program_that_ends_under_a_wrapper_that_lives_on_is_named_to_the_others)
{
    const char *script = "\"$0\" 1:straggle 1:exit=0 :barrier && exec sleep 1000";
    process job = process_run(JOB("-n", "2", "--grace", "0.1s", "sh", "-c", script, BIN_DIR "/rank_obey"));
    ck_assert_int_ne(job.status, 0);
    assert_contains(job.err, "rank 1 is gone: it has exited");
}
