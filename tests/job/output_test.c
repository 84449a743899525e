/* What whole jobs write to pipes, files and logs. */
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>

#include "base/io.h"
#include "base/scoped.h"
#include "base/size.h"
#include "support/process.h"

static const char talk[] = BIN_DIR "/rank_talk";

static void merge_streams(void)
{
    dup2(STDOUT_FILENO, STDERR_FILENO);
}

TEST_EACH(each_ranks_lines_stay_whole_and_on_their_own_stream, 2)
{
    process job = process_run(JOB("-n", "3", "--output", _i ? "tagged" : "lines", talk, "out=out %", "err=err %",
                                  "barrier", "out= ends\n", "err= ends\n"));
    assert_status(job, 0);
    for (int rank = 0; rank < 3; rank++) {
        const char *tag = _i ? test_format("[rank %d] ", rank) : "";
        assert_contains(test_format("\n%s", job.out), test_format("\n%sout %d ends\n", tag, rank));
        assert_contains(test_format("\n%s", job.err), test_format("\n%serr %d ends\n", tag, rank));
    }
    ck_assert(text_count(job.out, "\n") == 3 && text_count(job.err, "\n") == 3);
}

TEST(raw_ranks_write_straight_to_the_launchers_streams)
{
    process job = process_run(JOB("-n", "2", "--output", "raw", talk, "0:out=a", "barrier", "1:out=b", "1:err=c"));
    assert_status(job, 0);
    ck_assert_str_eq(job.out, "ab");
    ck_assert_str_eq(job.err, "c");
}

TEST_ONCE(lines_of_one_mebibyte_stay_whole_in_one_pipe)
{
    process job = process_run_prepared(JOB("-n", "4", talk, "line=1048576"), merge_streams);
    assert_status(job, 0);
    ck_assert_uint_eq(job.out_bytes, 4 * (MIB + 1));
    for (const char *line = job.out; *line; line += MIB + 1)
        ck_assert_uint_eq(strspn(line, (char[]){line[0], '\0'}), MIB);
}

TEST_ONCE(binary_output_passes_through)
{
    process job = process_run(JOB("-n", "2", talk, "1:bytes=4000"));
    assert_status(job, 0);
    ck_assert_uint_eq(job.out_bytes, 1024000);
    size_t same_bytes = 0;
    while (same_bytes < job.out_bytes && (unsigned char)job.out[same_bytes] == same_bytes % 256)
        same_bytes++;
    ck_assert_uint_eq(same_bytes, job.out_bytes);
}

TEST(last_lines_with_no_newline_arrive_though_stragglers_hold_the_pipes)
{
    process job = process_run(JOB("-n", "2", talk, "straggler", "out=last"));
    assert_status(job, 0);
    ck_assert_str_eq(job.out, "last\nlast");
}

TEST(the_report_comes_last_on_a_fresh_line_and_quotes_stderr)
{
    process job = process_run(JOB(talk, "err=\033[31mbad input\033[0m\n\r10\r99 done", "exit=3"));
    assert_status(job, 3);
    const char *report = strstr(job.err, "\r99 done\nrankrun: ");
    assert_contains(report, "bad input\n");
    assert_contains(report + strlen("\r99 done"), "99 done\n");
    ck_assert_ptr_null(strpbrk(report + 1, "\r\033"));
}

TEST_EACH(only_the_chosen_rank_reads_stdin, 3)
{
    static const char *const choices[] = {"0", "1", "none"};
    process job = process_start(JOB("-n", "2", "--stdin", choices[_i], talk, "read"), NULL);
    signal(SIGPIPE, SIG_IGN);
    io_write_all(job.input_fd, "hello\n", 6);
    process_finish(&job);
    assert_status(job, 0);
    for (int rank = 0; rank < 2; rank++)
        assert_contains(job.out, test_format("rank %d read %s\n", rank, rank == _i ? "hello" : "nothing"));
}

TEST(logs_are_kept_by_run_attempt_and_rank)
{
    for (int run = 1; run <= 2; run++) {
        process job = process_run(JOB("-n", "2", "--log-dir", "logs", "--rdzv-id", "id", "--max-restarts", "1", talk,
                                      test_format("out=run %d\n", run), "err=rank %\n", "barrier", "1:exit=1"));
        assert_status(job, 1);
        ck_assert_int_eq(text_count(job.out, "run"), 4);
    }
    ck_assert_str_eq(test_read_file("logs/id/attempt_0/0/stdout.log"), "run 1\n");
    ck_assert_str_eq(test_read_file("logs/id/attempt_1/1/stderr.log"), "rank 1\n");
    ck_assert_str_eq(test_read_file("logs/id_2/attempt_1/1/stdout.log"), "run 2\n");
}

TEST_ONCE(a_log_folder_that_cannot_be_made_stops_the_job_from_starting)
{
    test_write_file("file", "");
    process job = process_run(JOB("--log-dir", "file/logs", talk, "out=started"));
    assert_status(job, 2);
    assert_contains(job.err, "--log-dir");
    ck_assert_str_eq(job.out, "");
}

TEST(torchruns_flags_choose_what_is_shown)
{
    process job = process_run(JOB("-n", "3", "--log-dir", "logs", "--rdzv-id", "id", "-r", "3", "-t", "0:1,1:2,2:3",
                                  "--local-ranks-filter", "0,1", talk, "out=out %\n", "err=err %\n"));
    assert_status(job, 0);
    ck_assert_str_eq(job.out, "[rank 0] out 0\n");
    ck_assert_str_eq(job.err, "[rank 1] err 1\n");
    ck_assert_str_eq(test_read_file("logs/id/attempt_0/2/stdout.log"), "out 2\n");
}

TEST_ONCE(a_prefix_template_goes_before_the_shown_lines_of_teed_streams_only)
{
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    process job =
        process_run(JOB("-n", "2", "--log-dir", "logs", "--rdzv-id", "id", "--tee", "1", "--log-line-prefix-template",
                        "${hostname}:${role_name}${rank}: ", talk, "1:out=out\n", "1:err=err\n"));
    assert_status(job, 0);
    ck_assert_str_eq(job.out, test_format("%s:default1: out\n", host));
    ck_assert_str_eq(job.err, "err\n");
    ck_assert_str_eq(test_read_file("logs/id/attempt_0/1/stdout.log"), "out\n");
}

TEST_EACH(a_closed_reader_ends_the_job_as_it_would_a_pipeline, 2)
{
    process job = process_start(JOB("-n", "2", "--max-restarts", "3", "--output", _i ? "raw" : "lines", talk,
                                    "err=start\n", "barrier", "flood=y\n"),
                                NULL);
    process_await_out(&job, "y\n", 1);
    fd_close(&job.out_fd);
    process_finish(&job);
    assert_status(job, 128 + SIGPIPE);
    ck_assert_int_eq(text_count(job.err, "start\n"), 2);
}

TEST(a_closed_reader_does_not_harm_ranks_that_write_no_more_to_it)
{
    process job = process_start(JOB(talk, "usr1=waiting\n", "err=done\n"), NULL);
    process_await_err(&job, "waiting", 1);
    fd_close(&job.out_fd);
    kill(job.pid, SIGUSR1);
    process_finish(&job);
    assert_status(job, 0);
    ck_assert_str_eq(job.err, "waiting\ndone\n");
}

/* Leaves the job's stdout unread, and returns once the ranks have written more than its pipe holds. */
static int stall_stdout(process *job)
{
    int unread_fd = fd_take(&job->out_fd);
    process_await_err(job, "filled", 2);
    return unread_fd;
}

TEST_EACH(a_reader_that_never_reads_does_not_keep_a_job_from_being_stopped, 2)
{
    process job = process_start(JOB("-n", "2", talk, "line=131072", "err=filled\n", "flood=y\n"), NULL);
    scoped_fd unread_fd = stall_stdout(&job);
    int number = _i ? SIGKILL : SIGTERM;
    kill(job.pid, number);
    process_finish(&job);
    assert_status(job, 128 + number);
    process_reap_orphans();
}

TEST(a_finished_job_waits_for_its_reader)
{
    process job = process_start(JOB("-n", "2", talk, "line=131072", "err=filled\n", "0:out=end\n"), NULL);
    job.out_fd = stall_stdout(&job);
    process_finish(&job);
    assert_status(job, 0);
    ck_assert_str_eq(job.out + 131072, "\nend\n");
}

static void write_to_small_file(void)
{
    dup2(open("out", O_WRONLY | O_CREAT | O_CLOEXEC, 0666), STDOUT_FILENO);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){32 * MIB, 32 * MIB});
    lseek(STDOUT_FILENO, (off_t)(32 * MIB), SEEK_SET);
}

TEST(output_that_cannot_be_written_is_reported_once_and_the_ranks_finish)
{
    process job = process_run_prepared(JOB("-n", "2", talk, "bytes=1000", "err=finished\n"), write_to_small_file);
    assert_status(job, 125);
    ck_assert_int_eq(text_count(job.err, "rankrun: cannot write to stdout"), 1);
    ck_assert_int_eq(text_count(job.err, "finished\n"), 2);
}
