/* Jobs in sandboxes: one that only refuses a subreaper, and gVisor, whose signals, sockets and /proc differ too. */
#include <errno.h>
#include <signal.h>
#include <string.h>

#include "base/scoped.h"
#include "support/deny.h"
#include "support/models.h"
#include "support/process.h"

#define OBEY BIN_DIR "/rank_obey"

enum {
    NO_SUBREAPER,
    GVISOR,
    SANDBOX_COUNT,
    MAX_ARGUMENTS = 64
};

/* Every process of the job inherits descriptor 3, so "cat" ends only when none is left. */
static const char script[] = "echo the sandbox is up\n"
                             "{ sh -c 'export LAUNCHER_PID=$$; exec \"$@\"' sh \"$@\" 3>&1; echo status $?; } | cat";

static size_t append(const char **argv, size_t count, const char *const *more)
{
    for (; *more; more++) {
        ck_assert_uint_lt(count + 1, MAX_ARGUMENTS);
        argv[count++] = *more;
    }
    return count;
}

/* Its `status` is the command's. */
static process run_in(int sandbox, const char *const *command)
{
    if (sandbox == NO_SUBREAPER && !deny_subreaper(EINVAL))
        test_skip(NO_SECCOMP);
    if (sandbox == GVISOR && TEST_IS_SANITIZED)
        test_skip("the sanitizers need more of the kernel than gVisor has");
    const char *argv[MAX_ARGUMENTS] = {NULL};
    size_t count = 0;
    if (sandbox == GVISOR)
        count = append(argv, count, ARGS("runsc", "--root=runsc-state", "--network=none", "--rootless", "do"));
    append(argv, append(argv, count, ARGS("sh", "-c", script, "sh")), command);
    process job = process_run(argv);
    process_reap_orphans();
    if (sandbox == GVISOR && !strstr(job.out, "the sandbox is up"))
        test_skip("gVisor's runsc is not installed, or cannot run here");
    assert_contains(job.out, "\nstatus ");
    job.status = (int)strtol(strstr(job.out, "\nstatus ") + strlen("\nstatus "), NULL, 10);
    return job;
}

TEST_EACH(a_job_with_a_model_fails_restarts_and_leaves_nothing_in_its_ranks_groups, SANDBOX_COUNT)
{
    WRITE_MODEL("model.safetensors", {"w", .shape = {4}});
    process job =
        run_in(_i, JOB("-n", "2", "--model", "model.safetensors", "--max-restarts", "1", "--grace", "0.1s", OBEY,
                       ":train", ":straggle", ":barrier", "1@0:exit=3", test_format("0@1:raise=%d", SIGUSR1), ":wait"));
    assert_status(job, 128 + SIGUSR1);
    ck_assert_int_eq(text_count(job.out, "weight 0\n"), 4);
    assert_contains(job.err, "exited with status 3");
    assert_contains(job.err, "was killed by SIGUSR1");
}

TEST_EACH(bundles_arrive_and_a_rank_may_die_with_some_unread, SANDBOX_COUNT)
{
    process job = run_in(_i, JOB("-n", "2", "--max-restarts", "1", BIN_DIR "/rank_mail", "restart"));
    assert_status(job, 0);
    assert_contains(job.err, "restarting");
}

TEST_EACH(collectives_work, SANDBOX_COUNT)
{
    process job = run_in(_i, JOB("-n", "2", BIN_DIR "/rank_collectives", "results"));
    assert_status(job, 0);
    ck_assert_int_eq(text_count(job.out, "results: 0 ok"), 2);
}

TEST_EACH(an_interrupt_reaches_each_rank_once, SANDBOX_COUNT)
{
    process job = run_in(_i, JOB("-n", "2", "--grace", "1h", OBEY, ":catch", ":barrier",
                                 test_format("0:signal_launcher=%d", SIGINT), ":wait=1"));
    assert_status(job, 128 + SIGINT);
    ck_assert_int_eq(text_count(job.out, test_format("got %02d\n", SIGINT)), 2);
}

TEST_EACH(nothing_in_the_ranks_groups_survives_kill_9_of_the_guardian, SANDBOX_COUNT)
{
    process job = run_in(_i, JOB("-n", "2", OBEY, ":straggle", ":barrier", "0:signal_launcher=9", ":wait"));
    assert_status(job, 128 + SIGKILL);
}

TEST(the_job_fails_if_the_ranks_parent_is_killed)
{
    process job = run_in(NO_SUBREAPER, JOB("-n", "2", OBEY, ":barrier", "0:signal_parent=9", ":wait"));
    assert_status(job, 125);
    assert_contains(job.err, "was killed");
}

TEST_EACH(a_wrapper_goes_on_only_after_success, 2)
{
    process job =
        run_in(NO_SUBREAPER, JOB("sh", "-c", "\"$@\" && echo went on", "sh", OBEY, test_format(":exit=%d", _i)));
    assert_status(job, _i);
    ck_assert_int_eq(text_count(job.out, "went on"), _i == 0);
}

TEST(a_descendant_gets_its_whole_grace)
{
    if (!deny_subreaper(EINVAL))
        test_skip(NO_SECCOMP);
    process job = process_start(JOB("--grace", "1h", OBEY, ":saver=orphan", ":ready", ":wait"), NULL);
    process_await_out(&job, "ready", 2);
    kill(job.pid, SIGTERM);
    process_await_out(&job, "saving", 1);
    usleep(1200000); /* longer than other orphans are given */
    ck_assert_int_eq(process_finish(&job), 128 + SIGTERM);
    assert_contains(job.out, "saved");
    process_reap_orphans();
}

TEST(a_job_and_the_doctor_say_which_promise_is_weaker)
{
    assert_contains(process_run(ARGS(RANKRUN, "--doctor")).out, "subreaper: yes");
    process job = run_in(NO_SUBREAPER, JOB("-n", "2", OBEY));
    assert_status(job, 0);
    ck_assert_int_eq(text_count(job.err, "may outlive the job"), 1);
    assert_contains(process_run(ARGS(RANKRUN, "--doctor")).out, "subreaper: no");
}
