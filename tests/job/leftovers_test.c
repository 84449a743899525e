/* Nothing of a job survives it. The harness fails a test that leaves a process, and process_finish() would wait for
 * ever for one that held the job's output open. */
#include <signal.h>

#include "support/models.h"
#include "support/process.h"

#define OBEY BIN_DIR "/rank_obey"
#define STRAGGLERS ":straggle", ":straggle=setsid"

TEST(stragglers_neither_survive_nor_hold_up_a_normal_end)
{
    process job = process_run(JOB("-n", "2", "--grace", "1h", OBEY, STRAGGLERS));
    assert_status(job, 0);
    ck_assert_str_eq(job.err, "");
}

TEST(stragglers_neither_survive_nor_hold_up_a_failure)
{
    process job = process_run(JOB("-n", "2", "--grace", "1h", OBEY, STRAGGLERS, ":barrier", "1:exit=3", ":wait"));
    assert_status(job, 3);
}

TEST_ONCE(a_process_that_reads_a_ranks_output_may_finish)
{
    process job = process_run(ARGS(RANKRUN, "bash", "-c", "exec > >(tac >log); seq 20000"));
    assert_status(job, 0);
    ck_assert_int_eq(text_count(test_read_file("log"), "\n"), 20000);
}

TEST(stragglers_do_not_survive_a_restart)
{
    process job = process_start(JOB("--grace", "0.1s", "--max-restarts", "1", OBEY, "@0:straggle", "@0:straggle=setsid",
                                    "@0:exit=1", ":ready", ":read"),
                                NULL);
    process_await_out(&job, "ready", 1);
    pid_t pids[8]; /* the supervisor, the rank and perhaps a template */
    ck_assert_uint_eq(process_list_descendants(job.pid, pids, 8), test_start_method_is("spawn") ? 2 : 3);
    ck_assert_int_eq(process_finish(&job), 0);
}

TEST_EACH(nothing_survives_kill_9_of_the_guardian_or_the_supervisor, 2)
{
    process job = process_start(JOB("-n", "3", OBEY, ":catch", STRAGGLERS, ":ready", ":wait"), NULL);
    process_await_out(&job, "ready", 3);
    pid_t supervisor;
    ck_assert_uint_eq(process_list_descendants(job.pid, &supervisor, 1), 1);
    kill(_i == 0 ? job.pid : supervisor, SIGKILL);
    ck_assert_int_eq(process_finish(&job), _i == 0 ? 137 : 125);
    assert_contains(job.err, "killed");
    process_reap_orphans();
}

TEST(nothing_survives_kill_9_of_the_guardian_of_a_stopped_supervisor)
{
    process job = process_start(JOB(OBEY, STRAGGLERS, ":ready", ":wait"), NULL);
    process_await_out(&job, "ready", 1);
    pid_t supervisor;
    ck_assert_uint_eq(process_list_descendants(job.pid, &supervisor, 1), 1);
    kill(supervisor, SIGSTOP);
    process_await_state(supervisor, 'T');
    kill(job.pid, SIGKILL);
    ck_assert_int_eq(process_finish(&job), 137);
    process_reap_orphans();
}

static void in_own_group(void)
{
    setpgid(0, 0);
}

TEST(nothing_survives_kill_9_of_the_supervisor_of_a_suspended_job)
{
    process job = process_start(JOB(OBEY, STRAGGLERS, ":ready", ":wait"), in_own_group);
    process_await_out(&job, "ready", 1);
    pid_t supervisor;
    ck_assert_uint_eq(process_list_descendants(job.pid, &supervisor, 1), 1);
    kill(job.pid, SIGTSTP);
    process_await_state(job.pid, 'T');
    kill(supervisor, SIGKILL);
    ck_assert_int_eq(process_finish(&job), 125);
}

TEST_EACH(nothing_survives_kill_9_during_start_up, 12)
{
    model_write_many("model.safetensors", 8, 1 << 18);
    process job = process_start(JOB("-n", "16", "--model", "model.safetensors", OBEY, STRAGGLERS, ":wait"), NULL);
    usleep((useconds_t)(_i * _i * 200));
    kill(job.pid, SIGKILL);
    ck_assert_int_eq(process_finish(&job), 137);
    process_reap_orphans();
}

TEST(a_child_that_the_launcher_inherited_is_left_alone)
{
    const char *script = "(read -r line <&3; echo survived) 3<&0 & exec \"$@\"";
    process job = process_start(ARGS("sh", "-c", test_format("exec 3<&0; %s", script), "sh", RANKRUN, "--start-method",
                                     test_start_method(), OBEY, ":ready"),
                                NULL);
    process_await_state(job.pid, 'Z');
    ck_assert_int_eq(process_finish(&job), 0);
    assert_contains(job.out, "survived");
    process_reap_orphans();
}

TEST(as_pid_1_the_launcher_reaps_orphans_and_obeys_signals)
{
    if (process_run(ARGS("unshare", "--pid", "--fork", "--mount-proc", "true")).status != 0)
        test_skip("PID namespaces are not allowed here");
    /* The orphan exits at once. The rank goes on when it has been reaped. */
    const char *script =
        "orphan=$( (true & echo $!) ); while [ -e /proc/$orphan ]; do :; done; echo reaped; exec \"$@\"";
    process job =
        process_start(ARGS("unshare", "--pid", "--fork", "--mount-proc", RANKRUN, "--start-method", test_start_method(),
                           "sh", "-c", script, "sh", OBEY, STRAGGLERS, ":ready", ":wait"),
                      NULL);
    process_await_out(&job, "ready", 1);
    pid_t guardian;
    ck_assert_uint_eq(process_list_descendants(job.pid, &guardian, 1), 1);
    kill(guardian, SIGTERM);
    ck_assert_int_eq(process_finish(&job), 143);
    assert_contains(job.out, "reaped");
}

static long count_wakeups(const pid_t *pids, size_t count)
{
    long total = 0;
    for (size_t i = 0; i < count; i++)
        total += process_read_figure(pids[i], "status", "\nvoluntary_ctxt_switches:");
    return total;
}

TEST(an_idle_launcher_never_wakes_and_takes_under_4_mib)
{
    WRITE_MODEL("model.safetensors", {"w", .shape = {1024}});
    process job = process_start(
        JOB("-n", "4", "--model", "model.safetensors", OBEY, ":train", ":barrier", ":ready", ":wait"), NULL);
    process_await_out(&job, "ready", 4);
    pid_t launcher[2] = {job.pid};
    ck_assert_uint_eq(process_list_descendants(job.pid, &launcher[1], 1), 1);
    long wakeups;
    int rounds = 0;
    do { /* the loader's exit may still be on its way, but then there must be a quiet spell */
        ck_assert_int_lt(rounds++, 10);
        wakeups = count_wakeups(launcher, 2);
        usleep(300000);
    } while (count_wakeups(launcher, 2) != wakeups);
    process_await_state(launcher[0], 'S');
    process_await_state(launcher[1], 'S');
    long memory_kib = process_read_figure(launcher[0], "smaps_rollup", "Pss:") +
                      process_read_figure(launcher[1], "smaps_rollup", "Pss:");
    ck_assert(TEST_IS_SANITIZED || memory_kib < 4096);
    kill(job.pid, SIGTERM);
    ck_assert_int_eq(process_finish(&job), 143);
}
