/* What a restarted attempt starts from. */
#include <signal.h>
#include <stdlib.h>

#include "support/models.h"
#include "support/process.h"

#define OBEY BIN_DIR "/rank_obey"
#define RESTARTING "-n", "2", "--max-restarts", "1", "--model", "model.safetensors"

static const char *const policies[] = {"cow", "clone", "shared"};

TEST_EACH(a_restart_begins_from_the_files_values, 3)
{
    WRITE_MODEL("model.safetensors", {"w", .shape = {4}, .value = 1});
    process job =
        process_run(JOB(RESTARTING, "--policy", policies[_i], OBEY, "0:train", ":barrier", "1@0:exit=3", "@0:wait"));
    assert_status(job, 0);
    assert_contains(job.out, "attempt 0 rank 0 weight 1\n");
    assert_contains(job.out, "attempt 1 rank 0 weight 1\n");
    assert_contains(job.err, "restart 1 of 1");
    assert_lacks(job.err, "has changed");
}

TEST(a_restart_loads_a_newer_checkpoint_and_says_so)
{
    WRITE_MODEL("model.safetensors", {"w", .shape = {4}, .value = 1});
    WRITE_MODEL("newer", {"v", .shape = {9000}, .value = 2}, {"w", .shape = {4}});
    process job = process_run(JOB(RESTARTING, OBEY, ":train", ":barrier", "0@0:replace_model=newer", "0@0:exit=3"));
    assert_status(job, 0);
    assert_contains(job.out, "attempt 1 rank 1 weight 2\n");
    assert_contains(job.err, "newer checkpoint");
}

TEST(a_restart_reuses_the_snapshot_of_a_deleted_file)
{
    WRITE_MODEL("model.safetensors", {"w", .shape = {4}, .value = 1});
    process job = process_run(
        JOB(RESTARTING, "--policy", "shared", OBEY, "0:train", ":barrier", "0@0:replace_model", "0@0:exit=3"));
    assert_status(job, 0);
    assert_contains(job.out, "attempt 1 rank 0 weight 1\n");
}

TEST(a_damaged_newer_checkpoint_ends_the_job)
{
    WRITE_MODEL("model.safetensors", {"w", .shape = {4}});
    test_write_file("newer", "cut");
    process job = process_run(JOB(RESTARTING, OBEY, ":train", ":barrier", "0:replace_model=newer", "0:exit=3"));
    assert_status(job, 125);
    assert_contains(job.err, "cannot restart: \"model.safetensors\" has changed");
}

TEST(each_attempt_has_a_fresh_port_and_the_last_failure_is_the_status)
{
    process job = process_run(JOB("--max-restarts", "1", OBEY, ":ready", "@0:exit=3", "@1:exit=4"));
    assert_status(job, 4);
    const char *first = strstr(job.out, "attempt 0 port "), *second = strstr(job.out, "attempt 1 port ");
    ck_assert(first && second && !strstr(job.out, "attempt 2"));
    size_t skip = strlen("attempt 0 port ");
    ck_assert_int_ne(strtol(first + skip, NULL, 10), strtol(second + skip, NULL, 10));
}

TEST(grace_applies_before_a_restart)
{
    process job = process_run(JOB("-n", "2", "--max-restarts", "1", "--grace", "1h", OBEY, ":catch", ":barrier",
                                  "1@0:exit=3", "0@0:wait=1", "0:ready=saved"));
    assert_status(job, 0);
    ck_assert_int_eq(text_count(job.out, "saved"), 2);
}

TEST(a_template_that_died_is_replaced_for_the_restart)
{
    if (test_start_method_is("spawn"))
        test_skip("spawn has no template");
    process job = process_start(JOB("--max-restarts", "1", OBEY, ":ready", "@0:read", "@0:exit=3"), NULL);
    process_await_out(&job, "ready", 1);
    pid_t pids[4];
    ck_assert_uint_eq(process_list_descendants(job.pid, pids, 4), 3);
    pid_t template = pids[1] == process_pid_in(job.out) ? pids[2] : pids[1];
    kill(template, SIGKILL);
    process_await_state(template, '\0');
    ck_assert_int_eq(process_finish(&job), 0);
    assert_contains(job.out, "attempt 1");
}

TEST(a_crash_before_the_fork_point_is_restarted_too)
{
    const char *once = "[ -e crashed ] && exec \"$0\" :ready; touch crashed; exit 3";
    process job = process_run(JOB("--max-restarts", "1", "sh", "-c", once, OBEY));
    assert_status(job, 0);
    assert_contains(job.out, "attempt 1");
}
