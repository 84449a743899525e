/* How a job answers signals, and its grace and timeout. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "support/process.h"

#define OBEY BIN_DIR "/rank_obey"

static const int stop_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};

static process start_until_ready(const char *const *argv, int ranks)
{
    process job = process_start(argv, NULL);
    process_await_out(&job, "ready", ranks);
    return job;
}

static const char *got(int signal_number)
{
    return test_format("got %02d\n", signal_number);
}

TEST_EACH(a_stop_signal_reaches_each_rank_once_and_the_job_never_exits_0, 4)
{
    process job = start_until_ready(JOB("-n", "3", "--max-restarts", "2", OBEY, ":catch", ":ready", ":wait=1"), 3);
    kill(job.pid, stop_signals[_i]);
    ck_assert_int_eq(process_finish(&job), 128 + stop_signals[_i]);
    ck_assert_int_eq(text_count(job.out, "got"), 3);
    ck_assert_int_eq(text_count(job.out, got(stop_signals[_i])), 3);
    ck_assert_int_eq(text_count(job.out, "ready"), 3);
}

TEST(a_second_interrupt_kills_at_once)
{
    process job = start_until_ready(JOB("-n", "2", "--grace", "1h", OBEY, ":catch", ":ready", ":wait"), 2);
    kill(job.pid, SIGINT);
    process_await_out(&job, got(SIGINT), 2);
    kill(job.pid, SIGINT);
    ck_assert_int_eq(process_finish(&job), 130);
}

TEST(the_doubled_interrupt_of_timeout_1_counts_as_one)
{
    /* timeout(1) passes an interrupt on to its command, and then to its whole group. */
    process job = start_until_ready(ARGS("timeout", "1h", RANKRUN, "--start-method", test_start_method(), OBEY,
                                         ":catch", ":ready", ":wait=1", ":read", ":ready=saved"),
                                    1);
    process_await_state(job.pid, 'S'); /* until it is back from its fork, it would exit and pass nothing on */
    kill(job.pid, SIGINT);
    process_await_out(&job, got(SIGINT), 1);
    ck_assert_int_eq(process_finish(&job), 130);
    assert_contains(job.out, "saved");
}

TEST(ranks_that_outlast_their_grace_are_killed)
{
    process job = process_run(JOB("-n", "3", "--grace", "0.2s", OBEY, ":catch", ":barrier", "1:exit=3", ":wait"));
    assert_status(job, 3);
    assert_contains(job.err, "ranks 0,2 had to be killed with SIGKILL");
}

TEST(a_program_under_a_wrapper_gets_its_whole_grace)
{
    /* It ignores further signals while it saves, which takes longer than other orphans are given. */
    process job = start_until_ready(JOB("--grace", "1h", OBEY, ":wrap", ":catch", ":ready", ":wait=1",
                                        test_format(":ignore=%d", SIGTERM), ":read", ":ready=saved"),
                                    1);
    kill(job.pid, SIGTERM);
    process_await_out(&job, got(SIGTERM), 1);
    usleep(1200000);
    ck_assert_int_eq(process_finish(&job), 143);
    assert_contains(job.out, "saved");
}

TEST(every_descendant_in_a_ranks_group_gets_the_whole_grace)
{
    /* One job for each, since other orphans are left alone while any process is in its grace. */
    process jobs[] = {start_until_ready(JOB("--grace", "1h", OBEY, ":saver=thread", ":ready", ":wait"), 2),
                      start_until_ready(JOB("--grace", "1h", OBEY, ":saver=orphan", ":ready", ":wait"), 2)};
    for (int i = 0; i < 2; i++) {
        kill(jobs[i].pid, SIGTERM);
        process_await_out(&jobs[i], "saving", 1);
    }
    usleep(1200000); /* longer than other orphans are given */
    for (int i = 0; i < 2; i++) {
        ck_assert_int_eq(process_finish(&jobs[i]), 143);
        assert_contains(jobs[i].out, "saved");
    }
}

TEST(a_stopped_rank_is_continued_so_that_it_can_die)
{
    process job =
        start_until_ready(JOB("--grace", "1h", OBEY, ":ready", test_format(":raise=%d", SIGSTOP), ":wait"), 1);
    process_await_state(process_pid_in(job.out), 'T');
    kill(job.pid, SIGTERM);
    ck_assert_int_eq(process_finish(&job), 143);
}

static pid_t supervisor_of(const process *job)
{
    pid_t supervisor;
    ck_assert_uint_eq(process_list_descendants(job->pid, &supervisor, 1), 1);
    return supervisor;
}

TEST(a_stopped_supervisor_is_continued_so_that_it_can_end_the_job)
{
    process job = start_until_ready(JOB("--grace", "1h", OBEY, ":catch", ":ready", ":wait=1"), 1);
    kill(supervisor_of(&job), SIGSTOP);
    process_await_state(supervisor_of(&job), 'T');
    kill(job.pid, SIGTERM);
    ck_assert_int_eq(process_finish(&job), 143);
    assert_contains(job.out, got(SIGTERM));
}

/* A process that its tracer holds runs no more, whatever signal but SIGKILL it gets, as on a file system that hangs. */
static pid_t hold_supervisor(const process *job)
{
    pid_t supervisor = supervisor_of(job);
    if (ptrace(PTRACE_SEIZE, supervisor, NULL, NULL) < 0) {
        kill(job->pid, SIGKILL);
        process_reap_orphans();
        test_skip("ptrace is not allowed here");
    }
    ck_assert(ptrace(PTRACE_INTERRUPT, supervisor, NULL, NULL) == 0 && waitpid(supervisor, NULL, 0) == supervisor);
    return supervisor;
}

static void assert_killed_as_stuck(process *job, pid_t supervisor, int status)
{
    ck_assert_int_eq(waitpid(supervisor, NULL, 0), supervisor); /* its tracer sees its end before its parent does */
    process_finish(job);
    assert_status(*job, status);
    assert_contains(job->err, "did not answer");
}

/* The two jobs run side by side, since each lasts until the launcher gives up. */
TEST(a_stuck_supervisor_is_killed_after_the_grace_or_a_second_interrupt)
{
    process overdue = start_until_ready(JOB("--grace", "0", OBEY, ":ready", ":wait"), 1);
    process hurried = start_until_ready(
        JOB("--grace", "1h", "--report", "report.json", OBEY, ":catch", ":straggle=setsid", ":ready", ":wait"), 1);
    kill(hurried.pid, SIGINT);
    process_await_out(&hurried, got(SIGINT), 1);
    pid_t supervisors[] = {hold_supervisor(&overdue), hold_supervisor(&hurried)};
    kill(overdue.pid, SIGTERM);
    kill(hurried.pid, SIGINT);
    assert_killed_as_stuck(&overdue, supervisors[0], 143);
    assert_killed_as_stuck(&hurried, supervisors[1], 130);
    assert_contains(test_read_file("report.json"), "did not answer");
}

/* The launcher inherits the pipe's other end too, and never reads it. */
static void with_full_stderr(void)
{
    int ends[2];
    if (pipe2(ends, O_NONBLOCK) < 0)
        _exit(EXIT_FAILURE);
    while (write(ends[1], (char[512]){0}, 512) > 0)
        continue;
    fcntl(ends[1], F_SETFL, 0);
    dup2(ends[1], STDERR_FILENO);
}

TEST_ONCE(a_full_stderr_does_not_keep_the_launcher_after_its_supervisor_is_killed)
{
    process job = process_start(JOB("--report", "report.json", OBEY, ":ready", ":wait"), with_full_stderr);
    process_await_out(&job, "ready", 1);
    kill(supervisor_of(&job), SIGKILL);
    ck_assert_int_eq(process_finish(&job), 125);
    assert_contains(test_read_file("report.json"), "was killed by SIGKILL");
}

TEST_ONCE(the_timeout_ends_a_job_whose_supervisor_is_stopped)
{
    /* The rank's parent is the supervisor. The launcher is run directly, since the rank is a shell. */
    process job =
        process_run(ARGS(RANKRUN, "--timeout", "0.3s", "--grace", "0", "sh", "-c", "kill -STOP $PPID; sleep 1h"));
    assert_status(job, 124);
    assert_contains(job.err, "timed out");
}

TEST(user_signals_reach_the_ranks_but_not_their_children_and_the_job_runs_on)
{
    process job = start_until_ready(JOB("-n", "2", OBEY, ":catch", ":straggle", ":ready", ":wait=2"), 2);
    kill(job.pid, SIGUSR1);
    process_await_out(&job, got(SIGUSR1), 2);
    kill(job.pid, SIGUSR2);
    ck_assert_int_eq(process_finish(&job), 0);
    ck_assert_int_eq(text_count(job.out, got(SIGUSR1)), 2);
    ck_assert_int_eq(text_count(job.out, got(SIGUSR2)), 2);
}

static void as_under_nohup(void)
{
    signal(SIGHUP, SIG_IGN);
}

TEST(an_ignored_signal_stays_ignored)
{
    process job = process_start(JOB(OBEY, ":catch", ":ready", ":wait=1"), as_under_nohup);
    process_await_out(&job, "ready", 1);
    kill(job.pid, SIGHUP);
    kill(job.pid, SIGUSR1);
    ck_assert_int_eq(process_finish(&job), 0);
    assert_lacks(job.out, got(SIGHUP));
}

TEST(signals_to_handle_chooses_what_stops_the_job)
{
    process job = start_until_ready(JOB("--signals-to-handle", "SIGUSR1", OBEY, ":catch", ":ready", ":wait=1"), 1);
    kill(job.pid, SIGUSR1);
    ck_assert_int_eq(process_finish(&job), 128 + SIGUSR1);
}

static void in_own_group(void)
{
    setpgid(0, 0);
}

TEST(suspending_the_launcher_stops_the_ranks_and_continuing_it_continues_them)
{
    process job = process_start(JOB(OBEY, ":ready", ":read"), in_own_group);
    process_await_out(&job, "ready", 1);
    kill(job.pid, SIGTSTP);
    process_await_state(job.pid, 'T');
    process_await_state(process_pid_in(job.out), 'T');
    kill(job.pid, SIGCONT);
    ck_assert_int_eq(process_finish(&job), 0);
    assert_contains(job.out, "read nothing");
}

TEST_EACH(a_job_that_is_suspended_as_it_starts_can_be_continued, 40)
{
    process job = process_start(JOB("-n", "2", OBEY, ":barrier"), in_own_group);
    usleep((useconds_t)_i * 100);
    kill(job.pid, SIGTSTP);
    usleep(2000);
    kill(job.pid, SIGCONT);
    ck_assert_int_eq(process_finish(&job), 0);
}

TEST(a_job_that_overruns_its_timeout_exits_124_and_is_not_restarted)
{
    process job = process_run(JOB("-n", "2", "--timeout", "0.2s", "--max-restarts", "3", OBEY, ":wait"));
    assert_status(job, 124);
    assert_contains(job.err, "timed out after 0.2s");
    assert_lacks(job.err, "restarting");
}

TEST(only_the_chosen_rank_reads_stdin)
{
    process job = process_start(JOB("-n", "2", "--stdin", "1", OBEY, ":read"), NULL);
    ck_assert_int_eq(write(job.input_fd, "hello\n", 6), 6);
    ck_assert_int_eq(process_finish(&job), 0);
    assert_contains(job.out, "rank 0 read nothing");
    assert_contains(job.out, "rank 1 read hello");
}

static void with_unusual_inheritance(void)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = 1024;
    setrlimit(RLIMIT_NOFILE, &limit);
    sigset_t mask;
    sigemptyset(&mask);
    sigaddset(&mask, SIGALRM);
    sigprocmask(SIG_SETMASK, &mask, NULL);
    signal(SIGCHLD, SIG_IGN);
}

TEST(a_thousand_ranks_start_from_a_soft_limit_of_1024_and_inherit_the_callers_state)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0 || limit.rlim_max < 4096)
        test_skip("the hard limit on descriptors is under 4,096");
    int ranks = TEST_IS_SANITIZED ? 64 : 1024; /* each sanitized process takes megabytes */
    process job = process_run_prepared(JOB("-n", test_format("%d", ranks), OBEY, ":barrier", ":inheritance"),
                                       with_unusual_inheritance);
    assert_status(job, 0);
    ck_assert_int_eq(text_count(job.out, test_format("limit 1024 blocked %d ignored %d.\n", SIGALRM, SIGCHLD)), ranks);
}
