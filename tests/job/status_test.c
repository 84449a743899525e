/* --status and --stacks on native jobs, and the endpoint that answers them. */
#include <grp.h>
#include <jansson.h>
#include <signal.h>
#include <sys/socket.h>

#include "base/scoped.h"
#include "inspect/service.h"
#include "support/models.h"
#include "support/process.h"

#define OBEY BIN_DIR "/rank_obey"

static process start_ready(const char *const *argv, int ranks, void (*prepare)(void))
{
    process job = process_start(argv, prepare);
    process_await_out(&job, "ready", ranks);
    return job;
}

static void stop(process *job)
{
    kill(job->pid, SIGTERM);
    ck_assert_int_eq(process_finish(job), 128 + SIGTERM);
}

static const char *pid_text(const process *job)
{
    return test_format("%d", job->pid);
}

/* A rank says that it is ready just before it does what is to be seen. */
static char *ask_until(const char *flag, const process *job, const char *wanted)
{
    for (;;) {
        process asked = process_run(ARGS(RANKRUN, flag, pid_text(job)));
        assert_status(asked, 0);
        ck_assert_str_eq(asked.err, "");
        if (strstr(asked.out, wanted))
            return asked.out;
    }
}

static json_t *read_status(const process *job)
{
    process asked = process_run(ARGS(RANKRUN, "--status", pid_text(job), "--json"));
    assert_status(asked, 0);
    json_t *status = json_loads(asked.out, 0, NULL);
    ck_assert_msg(status, "%s", asked.out);
    return status;
}

static json_t *field(json_t *status, size_t rank, const char *name)
{
    return json_object_get(json_array_get(json_object_get(status, "ranks"), rank), name);
}

TEST(stacks_say_what_each_rank_waits_in_and_the_rarest_comes_first)
{
    process job = start_ready(JOB("-n", "4", OBEY, ":ready", "2:recv=3", ":barrier"), 4, NULL);
    ask_until("--stacks", &job, "it waits in rankrun's recv from rank 3\n");
    char *text = ask_until("--stacks", &job, "it waits in rankrun's barrier\n");
    while (!strstr(text, "rankrun: ranks 0-1,3:\n  no Python stack; it is sleeping"))
        text = ask_until("--stacks", &job, "barrier");
    ck_assert_ptr_eq(strstr(text, "rankrun: rank 2:\n"), text);
    stop(&job);
}

TEST(status_has_each_ranks_pid_state_and_last_line)
{
    process job = start_ready(
        JOB("-n", "3", OBEY, "1:complain=a\033[2Jb\a\"\xff", "0:ready", "2:ready", "2:exit=0", ":wait"), 2, NULL);
    ask_until("--status", &job, "exited");
    char *table = ask_until("--status", &job, "ab\\x07\"\\xff\n");
    assert_contains(table, test_format("job %d, attempt 0, up ", job.pid));
    assert_lacks(table, "\033");
    pid_t first = process_pid_in(strstr(job.out, "rank 0"));
    kill(first, SIGSTOP);
    process_await_state(first, 'T');
    json_auto_t *status = read_status(&job);
    ck_assert_int_eq(json_integer_value(json_object_get(status, "version")), 1);
    ck_assert_int_eq(json_integer_value(field(status, 0, "pid")), first);
    ck_assert_str_eq(json_string_value(field(status, 0, "state")), "stopped");
    assert_contains(json_string_value(field(status, 0, "last_line")), "ready rank 0");
    ck_assert(json_is_null(field(status, 2, "private_bytes")));
    assert_contains(ask_until("--stacks", &job, "it is stopped\n"), "rank 2:\n  it has exited with status 0\n");
    stop(&job);
}

TEST_ONCE(status_shows_a_private_copy_apart_from_shared_memory)
{
    enum {
        MODEL_BYTES = 64 << 20,
        MOST_BYTES = 58 << 20
    };
    WRITE_MODEL("model.safetensors", {"w", .shape = {MODEL_BYTES / 4}, .value = 1});
    process job = start_ready(JOB("-n", "2", "--model", "model.safetensors", "--policy", "readonly", "--policy",
                                  "1:clone", "sh", "-c", OBEY " :touch :ready :wait; exit"),
                              2, NULL);
    json_auto_t *status = read_status(&job);
    ck_assert_int_ge(json_integer_value(field(status, 0, "shared_bytes")), MOST_BYTES);
    ck_assert_int_lt(json_integer_value(field(status, 0, "private_bytes")), MOST_BYTES);
    ck_assert_int_ge(json_integer_value(field(status, 1, "private_bytes")), MOST_BYTES);
    ck_assert_int_eq(json_integer_value(field(status, 1, "program_pid")), process_pid_in(strstr(job.out, "rank 1")));
    stop(&job);
}

TEST_ONCE(a_process_without_our_handler_is_not_signalled)
{
    const char *script = "for n in $(seq 1 64); do trap 'echo signalled' $n 2>/dev/null; done; echo ready; read line";
    process job = start_ready(JOB("bash", "-c", script), 1, NULL);
    ask_until("--stacks", &job, "no Python stack");
    ck_assert_int_eq(write(job.input_fd, "\n", 1), 1);
    ck_assert_int_eq(process_finish(&job), 0);
    assert_lacks(strstr(job.out, "ready"), "signalled");
}

TEST(ps_tells_the_number_of_a_forked_rank)
{
    process job = start_ready(JOB("-n", "2", OBEY, "1:ready", ":wait"), 1, NULL);
    char *name = test_read_file(test_format("/proc/%d/comm", process_pid_in(job.out)));
    ck_assert_str_eq(name, test_start_method_is("spawn") ? "rank_obey\n" : "rank1:rank_obey\n");
    stop(&job);
}

TEST_ONCE(the_table_is_cut_to_the_width_of_the_screen)
{
    process job = start_ready(JOB(OBEY, test_format(":ready=ready%0200d", 0), ":wait"), 1, NULL);
    setenv("COLUMNS", "90", 1);
    char *row = strstr(ask_until("--status", &job, "ready000"), "\n   0 ");
    ck_assert_uint_eq(strlen(row), 90 + 2);
    stop(&job);
}

TEST_ONCE(what_is_no_job_is_refused_by_name)
{
    const char *const cases[][2] = {
        {test_format("%d", getpid()), "is not the launcher of a running job"},
        {"2147483647", "there is no process 2147483647"},
        {"train.py", "\"train.py\" is not a pid"},
        {"0", "is not a pid"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        process asked = process_run(ARGS(RANKRUN, i % 2 ? "--stacks" : "--status", cases[i][0]));
        assert_status(asked, 2);
        assert_contains(asked.err, cases[i][1]);
        ck_assert_str_eq(asked.out, "");
    }
}

static uid_t own_user;

/* One that has no jobs but this test's. */
static void become_own_user(void)
{
    if (setgroups(0, NULL) < 0 || setgid(own_user) < 0 || setuid(own_user) < 0)
        _exit(EXIT_FAILURE);
}

static void require_own_user(void)
{
    if (geteuid() != 0)
        test_skip("only root can act as several users");
    process_require_unprivileged();
    own_user = 20000 + (uid_t)getpid() % 40000;
}

TEST_ONCE(with_no_pid_the_users_one_job_is_meant_and_several_are_listed)
{
    require_own_user();
    process asked = process_run_prepared(ARGS(RANKRUN, "--status"), become_own_user);
    assert_status(asked, 2);
    assert_contains(asked.err, "you have no job running on this host");

    process first = start_ready(JOB(OBEY, ":ready", ":wait"), 1, become_own_user);
    assert_contains(process_run_prepared(ARGS(RANKRUN, "--stacks"), become_own_user).out, "rankrun: rank 0:");
    process second = start_ready(JOB("-n", "2", OBEY, ":ready", ":wait"), 2, become_own_user);
    asked = process_run_prepared(ARGS(RANKRUN, "--status"), become_own_user);
    assert_contains(asked.out, test_format("%d     1 ", first.pid));
    assert_contains(asked.out, test_format("%d     2 ", second.pid));
    assert_contains(asked.err, "you have 2 jobs");
    stop(&second);
    stop(&first);
}

TEST_ONCE(only_the_jobs_user_and_root_get_an_answer)
{
    require_own_user();
    process job = start_ready(JOB(OBEY, ":ready", ":wait"), 1, become_own_user);
    ask_until("--status", &job, "ready rank 0");
    process asked = process_run_prepared(ARGS(RANKRUN, "--status", pid_text(&job)), process_drop_root);
    assert_status(asked, 2);
    assert_contains(asked.err, "is another user's");

    /* The job checks too, and does not rely on the client's manners. */
    ck_assert_int_eq(seteuid(own_user + 1), 0);
    scoped_fd fd = socket(AF_UNIX, SOCK_STREAM, 0);
    endpoint_address theirs = endpoint_address_of(job.pid);
    ck_assert_int_eq(connect(fd, (struct sockaddr *)&theirs.name, theirs.size_bytes), 0);
    ck_assert_int_eq(seteuid(0), 0);
    char byte = REQUEST_STATUS;
    send(fd, &byte, 1, MSG_NOSIGNAL);
    ck_assert_int_le(recv(fd, &byte, 1, 0), 0);
    stop(&job);
}

TEST_ONCE(clients_that_stall_or_send_rubbish_affect_nothing)
{
    process job = start_ready(JOB(OBEY, ":ready", ":read"), 1, NULL);
    int fds[4 * SERVICE_MOST_CLIENTS];
    const char *const sent[] = {"", "s", "k", "GET / HTTP/1.0\r\n\r\n", "\xff"};
    for (size_t i = 0; i < COUNT_OF(fds); i++) {
        const char *text = sent[i % COUNT_OF(sent)];
        fds[i] = endpoint_connect(job.pid, 60000);
        ck_assert_int_ge(fds[i], 0);
        send(fds[i], text, strlen(text), MSG_NOSIGNAL);
        if (i % 7 == 0)
            fd_close(&fds[i]);
    }
    ask_until("--status", &job, "ready rank 0");
    ask_until("--stacks", &job, "rank 0:");
    ck_assert_int_eq(process_finish(&job), 0);
    ck_assert_str_eq(job.err, "");
    for (size_t i = 0; i < COUNT_OF(fds); i++)
        fd_close(&fds[i]);
}
