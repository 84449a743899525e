/* stall_timeout, and the stacks that are taken when the job's timeout runs out. */
#include <jansson.h>
#include <signal.h>

#include "support/process.h"

#define OBEY BIN_DIR "/rank_obey"
#define STALL "rankrun: no progress for 1s\n"
#define WATCHED "--stall-timeout", "1s"

/* Longer than the timeout, so that time which counted would be a stall. */
static void outlast_timeout(void)
{
    usleep(1500 * 1000);
}

/* On a busy machine the start itself may stall, so only what follows this line is judged. */
#define MARK "0:complain=mark"

static const char *after_mark(const process *job)
{
    assert_contains(job->err, "mark");
    return strstr(job->err, "mark");
}

TEST(a_stall_fails_the_attempt_with_124_and_a_restart_follows)
{
    process job = process_run(JOB("-n", "3", WATCHED, "--on-stall", "fail", "--max-restarts", "1", "--report", "r.json",
                                  OBEY, "1:wait", ":barrier"));
    assert_status(job, 124);
    ck_assert_int_eq(text_count(job.err, STALL), 2);
    assert_contains(job.err, "restart 1 of 1");
    assert_contains(job.err, "rankrun: ranks 0,2:\n");
    json_auto_t *report = json_load_file("r.json", 0, NULL);
    const char *outcome, *stack;
    int count, rank;
    double duration_s;
    ck_assert_int_eq(json_unpack(report, "{ss s{si sf} s[{s[i!]}{ss}]}", "outcome", &outcome, "stall", "count", &count,
                                 "duration_s", &duration_s, "stacks", "ranks", &rank, "stack", &stack),
                     0);
    ck_assert_str_eq(outcome, "failed");
    ck_assert(count == 1 && duration_s >= 1 && rank == 1);
    assert_contains(stack, "it waits in rankrun's barrier");
}

TEST_ONCE(each_stall_is_reported_once_and_the_job_runs_on)
{
    process job = process_start(JOB(WATCHED, OBEY, MARK, ":read", ":complain=again", ":read"), NULL);
    process_await_err(&job, "mark", 1);
    int earlier = text_count(job.err, STALL) - text_count(after_mark(&job), STALL);
    process_await_err(&job, STALL, earlier + 1);
    outlast_timeout();
    ck_assert_int_eq(write(job.input_fd, "\n", 1), 1);
    process_await_err(&job, STALL, earlier + 2);
    ck_assert_int_eq(process_finish(&job), 0);
    ck_assert_int_eq(text_count(after_mark(&job), STALL), 2);
    assert_contains(strstr(job.err, "again"), STALL);
}

TEST_EACH_ONCE(one_ranks_heartbeats_or_output_are_progress, 2)
{
    process job =
        process_run(JOB("-n", "2", WATCHED, OBEY, ":barrier", MARK, _i ? "1:beat=1500" : "1:chat=1500", ":barrier"));
    assert_status(job, 0);
    assert_lacks(after_mark(&job), STALL);
}

TEST_ONCE(under_raw_output_only_heartbeats_count_and_the_launcher_says_so)
{
    process job = process_run(JOB(WATCHED, "--on-stall", "fail", "--output", "raw", OBEY, ":chat=60000"));
    assert_status(job, 124);
    assert_contains(job.err, "so only heartbeats and keeps count as progress");
}

TEST_ONCE(time_under_ctrl_z_does_not_count)
{
    process job = process_start(JOB(WATCHED, OBEY, MARK, ":beat=60000"), NULL);
    process_await_err(&job, "mark", 1);
    kill(job.pid, SIGTSTP);
    process_await_state(job.pid, 'T');
    outlast_timeout();
    assert_contains(process_run(ARGS(RANKRUN, "--status", test_format("%d", job.pid))).out, "suspended");
    kill(job.pid, SIGCONT);
    kill(job.pid, SIGTERM);
    process_finish(&job);
    assert_lacks(after_mark(&job), STALL);
}

TEST_EACH_ONCE(time_blocked_on_a_slow_reader_does_not_count, 2)
{
    process job = process_start(JOB(WATCHED, "--output", _i ? "raw" : "lines", OBEY, MARK, ":flood=4096"), NULL);
    process_await_err(&job, "mark", 1);
    outlast_timeout();
    ck_assert_int_eq(process_finish(&job), 0);
    assert_lacks(after_mark(&job), STALL);
}

TEST(the_timeout_names_the_rank_that_has_not_reached_the_barrier)
{
    process job = process_run(JOB("-n", "3", "--timeout", "2s", OBEY, "1:wait", ":barrier"));
    assert_status(job, 124);
    assert_contains(job.err, "when the time ran out, the ranks were here:\nrankrun: rank 1:\n");
    assert_contains(strstr(job.err, "rankrun: ranks 0,2:\n"), "it waits in rankrun's barrier\n");
}
