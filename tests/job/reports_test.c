/* What the launcher says about a failure, in words and in --report. */
#include <fcntl.h>
#include <jansson.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/scoped.h"
#include "support/process.h"

#define OBEY BIN_DIR "/rank_obey"

static json_t *read_report(void)
{
    json_t *report = json_load_file("report.json", 0, NULL);
    ck_assert_ptr_nonnull(report);
    return report;
}

TEST(the_report_names_the_first_failure_and_the_fate_of_the_others)
{
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    process job = process_run(JOB("-n", "4", OBEY, "2:ready", ":barrier", "2:complain=last words",
                                  test_format("2:raise=%d", SIGABRT), ":wait"));
    assert_status(job, 128 + SIGABRT);
    ck_assert_str_eq(job.err, test_format("last words\n"
                                          "rankrun: rank 2 (pid %d) was killed by SIGABRT\n"
                                          "rankrun: its last lines of stderr:\n"
                                          "rankrun:   | last words\n"
                                          "rankrun: on host %s, rank 2 failed first; ranks 0-1,3 got SIGTERM\n",
                                          process_pid_in(job.out), host));
}

TEST(a_rank_that_was_told_of_a_gone_peer_is_not_blamed_before_it)
{
    /* Rank 1 finalises, and exits only once rank 0 has failed for want of it, and been reaped. */
    process job = process_start(
        JOB("-n", "2", "--stdin", "1", OBEY, "0:ready", "1:finalize", "0:barrier", "1:read", "1:exit=7"), NULL);
    process_await_out(&job, "ready", 1);
    process_await_state(process_pid_in(job.out), '\0');
    ck_assert_int_eq(process_finish(&job), 7);
    assert_contains(job.err, "rank 1 failed first; rank 0 exited with status 1");
}

TEST(a_failure_for_want_of_a_peer_that_exited_0_says_so)
{
    process job = process_run(JOB("-n", "2", OBEY, "0:barrier"));
    assert_status(job, 1);
    assert_contains(job.err, "after it was told that rank 1 was gone");
}

TEST_ONCE(a_signal_with_no_name_is_given_by_number)
{
    process job = process_run(JOB(OBEY, test_format(":raise=%d", SIGRTMIN + 1)));
    assert_status(job, 128 + SIGRTMIN + 1);
    assert_contains(job.err, test_format("was killed by signal %d", SIGRTMIN + 1));
}

TEST(a_report_to_stdout_follows_the_ranks_output)
{
    process shell = process_run(ARGS("sh", "-c", "\"$@\" >out", "sh", RANKRUN, "--start-method", test_start_method(),
                                     "--report", "/dev/stdout", OBEY, ":ready"));
    assert_status(shell, 0);
    const char *out = test_read_file("out");
    ck_assert_ptr_eq(strstr(out, "ready"), out);
    json_t *report = json_loads(strchr(out, '\n'), 0, NULL);
    ck_assert_pstr_eq(json_string_value(json_object_get(report, "outcome")), "succeeded");
    json_decref(report);
}

TEST_ONCE(a_report_that_cannot_be_written_fails_a_job_that_succeeded)
{
    if (access("/dev/full", W_OK) < 0)
        test_skip("this machine has no /dev/full");
    process job = process_run(JOB("--report", "/dev/full", OBEY));
    assert_status(job, 125);
    assert_contains(job.err, "cannot write the report");
}

TEST(a_missing_interpreter_is_named)
{
    test_write_file("script", "#!/no/such/python3\n");
    chmod("script", 0755);
    process job = process_run(JOB("--max-restarts", "2", "./script"));
    assert_status(job, 127);
    assert_contains(job.err, "its interpreter \"/no/such/python3\" was not found");
    assert_lacks(job.err, "restarting");
}

TEST(a_missing_library_is_recognised)
{
    /* A copy of a real program that asks for librankrun under a name that no library has. */
    struct stat file;
    ck_assert_int_eq(stat(OBEY, &file), 0);
    char *program = test_read_file(OBEY), *needed = memmem(program, (size_t)file.st_size, "librankrun.so", 13);
    ck_assert_ptr_nonnull(needed);
    needed[3] = 'X';
    test_write_bytes("program", program, (size_t)file.st_size);
    chmod("program", 0755);
    process job = process_run(JOB("./program"));
    assert_status(job, 127);
    assert_contains(job.err, "a shared library is missing");
}

static const char *cgroup;

static bool write_setting(const char *name, const char *value)
{
    scoped_fd fd = open(test_format("%s/%s", cgroup, name), O_WRONLY | O_CLOEXEC);
    return fd >= 0 && io_write_all(fd, value, strlen(value));
}

static void enter_cgroup(void)
{
    if (!write_setting("cgroup.procs", "0"))
        _exit(126);
}

/* Below this process's own cgroup, so that the limits above it still hold. */
static bool make_small_cgroup(void)
{
    const char *own = test_read_file("/proc/self/cgroup"), *v1 = strstr(own, ":memory:"), *v2 = strstr(own, "0::");
    const char *path = v1 ? v1 + strlen(":memory:") : v2 ? v2 + strlen("0::") : "";
    cgroup = test_format("/sys/fs/cgroup%s%.*s/rankrun-test-%d", v1 ? "/memory" : "", (int)strcspn(path, "\n"), path,
                         getpid());
    if (mkdir(cgroup, 0755) < 0)
        return false;
    bool is_limited = write_setting(v1 ? "memory.limit_in_bytes" : "memory.max", "100000000");
    write_setting(v1 ? "memory.swappiness" : "memory.swap.max", "0");
    if (!is_limited)
        rmdir(cgroup);
    return is_limited;
}

TEST(an_out_of_memory_kill_is_recognised)
{
    if (!make_small_cgroup())
        test_skip("no memory cgroup can be made here");
    process job = process_run_prepared(JOB(OBEY, ":allocate=400"), enter_cgroup);
    process other = process_run_prepared(JOB(OBEY, test_format(":raise=%d", SIGKILL)), enter_cgroup);
    rmdir(cgroup);
    assert_status(job, 137);
    assert_contains(job.err, "was killed by SIGKILL: the kernel ran out of memory");
    assert_status(other, 137);
    assert_lacks(other.err, "memory");
}

TEST(the_json_report_has_every_attempt_and_rank)
{
    process job = process_run(JOB("-n", "2", "--max-restarts", "1", "--report", "report.json", OBEY, ":barrier",
                                  "1:complain=\"odd\" \xff words", "1:exit=3", ":wait"));
    assert_status(job, 3);
    json_t *report = read_report();
    int version, exit_status, failed_rank, failed_status;
    json_int_t peak_memory_bytes;
    double duration_s;
    const char *outcome, *tail, *signal_name;
    json_error_t error;
    int result =
        json_unpack_ex(report, &error, 0, "{si ss si s{si si ss} s[{} {s[{ss sI sf} {} !]} !]}", "version", &version,
                       "outcome", &outcome, "exit_status", &exit_status, "first_failure", "rank", &failed_rank,
                       "exit_status", &failed_status, "stderr_tail", &tail, "attempts", "ranks", "signal", &signal_name,
                       "peak_memory_bytes", &peak_memory_bytes, "duration_s", &duration_s);
    ck_assert_msg(result == 0, "%s", error.text);
    ck_assert(version == 1 && exit_status == 3 && failed_rank == 1 && failed_status == 3);
    ck_assert(peak_memory_bytes > 0 && duration_s > 0);
    ck_assert_str_eq(outcome, "failed");
    ck_assert_str_eq(signal_name, "SIGTERM");
    assert_contains(tail, "\"odd\"");
    json_decref(report);
}

TEST(the_json_report_tells_success_from_a_program_that_cannot_start)
{
    const char *programs[] = {OBEY, "./missing"}, *outcomes[] = {"succeeded", "error"};
    for (int i = 0; i < 2; i++) {
        process_run(JOB("--report", "report.json", programs[i]));
        json_t *report = read_report();
        ck_assert_str_eq(json_string_value(json_object_get(report, "outcome")), outcomes[i]);
        ck_assert(json_is_null(json_object_get(report, "first_failure")));
        ck_assert_int_eq(json_is_null(json_object_get(report, "error")), i == 0);
        json_decref(report);
    }
}

TEST_ONCE(a_report_that_cannot_be_written_is_refused_before_any_rank_starts)
{
    process job = process_run(JOB("--report", "no/such/folder.json", OBEY, ":ready"));
    assert_status(job, 2);
    assert_contains(job.err, "no/such/folder.json");
    ck_assert_str_eq(job.out, "");
}

TEST_ONCE(a_refused_job_replaces_the_last_report_but_no_other_file)
{
    test_write_file("report.json", "{\"outcome\": \"succeeded\"}");
    process job = process_run(JOB("--report", "report.json", "--model", "missing", OBEY));
    assert_status(job, 2);
    assert_contains(test_read_file("report.json"), "\"outcome\": \"error\"");

    test_write_file("train.py", "import torch");
    job = process_run(JOB("--report", "train.py", OBEY));
    assert_status(job, 2);
    ck_assert_str_eq(test_read_file("train.py"), "import torch");
}

TEST(a_rank_whose_framework_lost_a_peer_is_not_blamed_before_it)
{
    process job = process_start(JOB("-n", "2", "--stdin", "1", OBEY, ":barrier", "0:ready",
                                    "0:complain=[gloo/transport/tcp/pair.cc:547] Connection closed by peer", "0:exit=1",
                                    "1:read", "1:exit=7"),
                                NULL);
    process_await_out(&job, "ready", 1);
    process_await_state(process_pid_in(job.out), '\0');
    ck_assert_int_eq(process_finish(&job), 7);
}

TEST(a_wrappers_redirections_later_commands_and_status_count)
{
    process job = process_run(JOB("-n", "2", "sh", "-c", "\"$0\" :ready >>log && echo after; exit 7", OBEY));
    assert_status(job, 7);
    assert_contains(job.out, "after");
    assert_contains(test_read_file("log"), "ready");
}

static const char *report_text(const char *path, const char *key)
{
    json_t *report = json_load_file(path, 0, NULL);
    ck_assert_ptr_nonnull(report);
    char *value = json_dumps(json_object_get(report, key), JSON_ENCODE_ANY);
    const char *text = test_format("%s", value);
    free(value);
    json_decref(report);
    return text;
}

/* Runs a shell's command before the program, as a wrapper script would. */
#define AFTER(command) "sh", "-c", test_format("%s; exec \"$0\" \"$@\"", command)

static const char *const cleanups[] = {
    "rm -r out",
    "rm -r out; mkdir out",
    "mv out old; mkdir out",
    "rm out/report.json; echo {} >out/report.json",
    "seq 10000 >out/report.json",
};

TEST_EACH_ONCE(the_report_is_at_its_path_whatever_the_job_did_to_the_folder, COUNT_OF(cleanups))
{
    mkdir("out", 0777);
    process job = process_run(JOB("--report", "out/report.json", AFTER(cleanups[_i]), OBEY));
    assert_status(job, 0);
    ck_assert_str_eq(report_text("out/report.json", "outcome"), "\"succeeded\"");
    ck_assert_str_eq(report_text("out/report.json", "write_errors"), "[]");
}

TEST_EACH_ONCE(a_report_whose_place_the_job_has_taken_fails_the_job, 2)
{
    mkdir("out", 0777);
    const char *taken = _i ? "out" : "out/report.json";
    process job = process_run(
        JOB("--report", "out/report.json", AFTER(test_format("rm -r %s; echo mine >%s", taken, taken)), OBEY));
    assert_status(job, 125);
    assert_contains(job.err, "cannot write the report \"out/report.json\"");
    ck_assert_str_eq(test_read_file(taken), "mine\n");
}

static void forbid_file_growth(void)
{
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, 0});
}

TEST_ONCE(a_refused_job_says_that_its_report_cannot_be_written)
{
    process job = process_run_prepared(JOB("--report", "report.json", "--model", "missing", OBEY), forbid_file_growth);
    assert_status(job, 2);
    assert_contains(job.err, "cannot write the report \"report.json\": File too large");
}

static void fill_both_streams(void)
{
    int full_fd = open("/dev/full", O_WRONLY | O_CLOEXEC);
    dup2(full_fd, STDOUT_FILENO);
    dup2(full_fd, STDERR_FILENO);
}

TEST_EACH(lost_output_is_in_the_report_also_when_a_rank_failed, 2)
{
    if (access("/dev/full", W_OK) < 0)
        test_skip("this machine has no /dev/full");
    process job = process_run_prepared(JOB("--report", "report.json", OBEY, ":ready", _i ? ":exit=3" : ":exit=0"),
                                       fill_both_streams);
    assert_status(job, _i ? 3 : 125);
    ck_assert_str_eq(report_text("report.json", "outcome"), _i ? "\"failed\"" : "\"error\"");
    assert_contains(report_text("report.json", "error"), "cannot write to stdout: No space left");
    assert_contains(report_text("report.json", "write_errors"), "cannot write to stdout: No space left");
}

TEST_EACH_ONCE(an_answer_that_cannot_be_written_is_a_failure, 3)
{
    static const char *const questions[] = {"--check", "--dry-run", "--doctor"};
    if (access("/dev/full", W_OK) < 0)
        test_skip("this machine has no /dev/full");
    process job = process_run_prepared(JOB(questions[_i], OBEY), fill_both_streams);
    assert_status(job, 125);
}

TEST_ONCE(logs_that_cannot_be_put_back_are_in_the_status_and_the_report)
{
    process job =
        process_run(JOB("--report", "report.json", "--log-dir", "logs", AFTER("rm -r logs; touch logs"), OBEY));
    assert_status(job, 125);
    assert_contains(job.err, "they were removed while the job ran");
    assert_contains(report_text("report.json", "write_errors"), "they were removed while the job ran");
}
