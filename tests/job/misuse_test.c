/* Wrong calls and odd surroundings get an error that names the cause. The ranks check their own results. */
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "support/process.h"

#define MISUSE BIN_DIR "/rank_misuse"
#define OBEY BIN_DIR "/rank_obey"

TEST_ONCE(null_arguments_are_named)
{
    process_must_succeed(JOB(MISUSE, "null_arguments"));
}

TEST(neither_a_forked_child_nor_a_finalised_rank_can_join)
{
    process_must_succeed(JOB(MISUSE, "join_again"));
}

TEST_ONCE(only_one_program_in_a_rank_can_join)
{
    process job = process_run(ARGS(RANKRUN, "sh", "-c", "\"$0\" :ready && \"$0\" :ready", OBEY));
    assert_status(job, 1);
    ck_assert_int_eq(text_count(job.out, "ready"), 1);
    assert_contains(job.err, "another process has already joined the job as rank 0");
}

TEST_ONCE(bundles_do_not_cross_nodes)
{
    process_must_succeed(
        JOB("--nnodes", "2", "--node-rank", "1", "--master-addr", "127.0.0.1", MISUSE, "send_to_another_node"));
}

TEST_ONCE(a_bundle_for_which_there_is_no_room_stays_queued)
{
    if (TEST_IS_SANITIZED)
        test_skip("a sanitizer cannot run under a limit on address space");
    process_must_succeed(JOB(MISUSE, "receive_without_room"));
}

TEST(a_readonly_write_is_named_and_then_reaches_the_programs_own_handler)
{
    process job = process_run(JOB(MISUSE, "write_under_own_handler"));
    assert_status(job, SIGSEGV);
    assert_contains(job.err, "wrote to read-only tensor \"x\"");
}

TEST_ONCE(an_exception_that_a_python_rank_recorded_is_reported)
{
    test_write_file("python", "#!/bin/sh\nexec '" MISUSE "' record_exception\n");
    ck_assert_int_eq(chmod("python", 0755), 0);
    setenv("PYTHON_EXEC", "./python", 1);
    process job = process_run(ARGS(RANKRUN, "train.py"));
    assert_status(job, 3);
    assert_contains(job.err, "it raised \"ValueError: no data\"\n");
}

static void close_standard_streams(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        close(fd);
}

TEST(a_job_runs_with_the_launchers_standard_streams_closed)
{
    process job = process_run_prepared(
        JOB("-n", "2", "--log-dir", "logs", "--rdzv-id", "run", OBEY, ":barrier", ":read"), close_standard_streams);
    assert_status(job, 0);
    ck_assert_str_eq(test_read_file("logs/run/attempt_0/0/stdout.log"), "rank 0 read nothing\n");
}

static void allow_few_descriptors(void)
{
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64});
}

TEST(more_ranks_than_the_launcher_has_descriptors_for_are_refused)
{
    process job = process_run_prepared(JOB("-n", "100", OBEY, ":ready"), allow_few_descriptors);
    assert_status(job, 2);
    assert_contains(job.err, "the hard limit is 64; raise \"ulimit -Hn\"");
    ck_assert_str_eq(job.out, "");
}

TEST_ONCE(a_missing_temporary_folder_for_the_logs_is_named)
{
    setenv("TMPDIR", "missing", 1);
    process job = process_run(JOB("--redirects", "3", OBEY));
    assert_status(job, 2);
    assert_contains(job.err, "cannot create a log folder in \"missing\"");
}

TEST(a_wrapper_that_adopts_orphans_is_refused_where_ranks_are_forked)
{
    process job = process_run(JOB("-n", "2", BIN_DIR "/adopter", OBEY, ":barrier", ":ready"));
    bool is_spawn = test_start_method_is("spawn");
    assert_status(job, is_spawn ? 0 : 2);
    ck_assert_int_eq(text_count(job.out, "ready"), is_spawn ? 2 : 0);
    ck_assert_int_eq(text_count(job.err, "adopts orphaned processes"), !is_spawn);
}

TEST_ONCE(the_descriptors_of_python_ranks_and_logs_are_counted_before_any_starts)
{
    const char *script = "ulimit -n 64 && exec \"$0\" -n 14 \"$@\"";
    assert_status(process_run(ARGS("sh", "-c", script, RANKRUN, "--check", "true")), 0);
    process python = process_run(ARGS("sh", "-c", script, RANKRUN, "train.py"));
    assert_status(python, 2);
    assert_contains(python.err, "14 ranks need at least 72 descriptors");
    process logged = process_run(ARGS("sh", "-c", script, RANKRUN, "--log-dir", "logs", "true"));
    assert_status(logged, 2);
    assert_contains(logged.err, "14 ranks need at least 86 descriptors");
}
