/* Log files, and torchrun's ways to choose what is shown. */
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "base/io.h"
#include "base/scoped.h"
#include "io/files.h"
#include "output/logs.h"
#include "support/output_rig.h"

static range_set only(int rank)
{
    static id_range ranges[] = {{0, 0}, {1, 1}, {2, 2}};
    return (range_set){.ranges = &ranges[rank], .count = 1, .highest_named = rank};
}

TEST_EACH(logs_hold_each_attempts_bytes_unchanged, 3)
{
    rig job = {.kind = RIG_TERMINAL, .rank_count = 2, .settings = {.log_dir.value = "a/b", .output.value = _i}};
    rig_open(&job);
    rig_print(&job, 1, RIG_OUT, "first\n\r50%");
    rig_restart(&job, 1);
    rig_print(&job, 0, RIG_ERR, "second\n");
    ck_assert_str_eq(test_read_file("a/b/job/attempt_0/1/stdout.log"), "first\n\r50%");
    ck_assert_str_eq(test_read_file("a/b/job/attempt_0/0/stderr.log"), "");
    ck_assert_str_eq(test_read_file("a/b/job/attempt_1/0/stderr.log"), "second\n");
    assert_contains(rig_read(&job, RIG_ERR), "second");
    rig_close(&job);
}

TEST(each_run_gets_a_folder_of_its_own_inside_the_root)
{
    static const char *const runs[][2] = {{"job", "logs/job"},   {"job", "logs/job_2"}, {"job", "logs/job_3"},
                                          {"../x", "logs/.._x"}, {"..", "logs/.._2"},   {"", "logs/run"}};
    for (size_t i = 0; i < COUNT_OF(runs); i++) {
        logs run = {0};
        assert_ok(logs_open(&run, "logs", runs[i][0]));
        ck_assert_str_eq(run.folder, runs[i][1]);
        logs_close(&run);
    }
}

TEST(a_log_folder_that_cannot_be_made_is_refused)
{
    test_write_file("file", "");
    loop events;
    output *opened;
    assert_ok(loop_open(&events));
    assert_fails(output_open(&events, &(config){.log_dir.value = "file/logs"}, "job", 1, 0, &opened), RANKRUN_E_INVALID,
                 "\"file/logs\": Not a directory; choose another --log-dir");
    loop_close(&events);
}

TEST(redirects_hide_a_stream_and_tee_shows_it_with_a_tag)
{
    rig job = {.rank_count = 3, .settings.log_dir.value = "logs"};
    job.settings.redirects = (streams_setting){.stdout_ranks = only(0), .stderr_ranks = only(1)};
    job.settings.tee = (streams_setting){.stdout_ranks = only(2), .stderr_ranks = only(1)};
    rig_open(&job);
    for (int rank = 0; rank < 3; rank++) {
        rig_print(&job, rank, RIG_OUT, test_format("out %d\n", rank));
        rig_print(&job, rank, RIG_ERR, test_format("err %d\n", rank));
    }
    ck_assert_str_eq(rig_read(&job, RIG_OUT), "out 1\n[rank 10] out 2\n");
    ck_assert_str_eq(rig_read(&job, RIG_ERR), "err 0\n[rank 9] err 1\nerr 2\n");
    ck_assert_str_eq(test_read_file("logs/job/attempt_0/0/stdout.log"), "out 0\n");
    rig_close(&job);
}

TEST_EACH(a_filtered_rank_is_not_shown_but_keeps_its_tail, 2)
{
    rig job = {.rank_count = 2, .settings.local_ranks_filter.set = only(1)};
    job.settings.output.value = _i ? OUTPUT_RAW : OUTPUT_LINES;
    rig_open(&job);
    rig_print(&job, 0, RIG_ERR, "hidden\n");
    rig_print(&job, 1, RIG_ERR, "shown\n");
    ck_assert_str_eq(rig_read(&job, RIG_ERR), "shown\n");
    ck_assert_str_eq(output_stderr_tail(job.output, 0), "hidden");
    ck_assert_ptr_null(output_log_folder(job.output));
    rig_close(&job);
}

TEST(redirects_with_no_log_dir_go_to_a_temporary_folder_that_is_named)
{
    setenv("TMPDIR", ".", 1);
    rig job = {.rank_count = 1, .settings.redirects.stdout_ranks = only(0)};
    rig_open(&job);
    rig_print(&job, 0, RIG_OUT, "kept\n");
    const char *folder = output_log_folder(job.output);
    assert_contains(folder, "./rankrun_job_");
    assert_contains(rig_read(&job, RIG_ERR), folder);
    ck_assert_str_eq(test_read_file(test_format("%s/attempt_0/0/stdout.log", folder)), "kept\n");
    rig_close(&job);
}

TEST(a_log_dir_of_dev_null_drops_what_is_redirected)
{
    rig job = {.merged = true, .rank_count = 1, .settings.log_dir.value = "/dev/null"};
    job.settings.redirects.stdout_ranks = only(0);
    rig_open(&job);
    rig_print(&job, 0, RIG_OUT, "dropped\n");
    ck_assert_str_eq(rig_read(&job, RIG_OUT), "");
    rig_close(&job);
}

TEST(logs_that_cannot_grow_are_reported_once_and_the_console_goes_on)
{
    rig job = {.rank_count = 2, .settings.log_dir.value = "logs"};
    rig_open(&job);
    struct rlimit usual;
    ck_assert_int_eq(getrlimit(RLIMIT_FSIZE, &usual), 0);
    for (int rank = 0; rank < 2; rank++)
        ck_assert(io_write_all(job.ranks[rank][RIG_OUT], "line\n", 5));
    /* Check notes each assertion in a file, so none can be made under the limit. */
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){.rlim_cur = 2, .rlim_max = usual.rlim_max});
    output_end_attempt(job.output);
    setrlimit(RLIMIT_FSIZE, &usual);
    ck_assert_str_eq(rig_read(&job, RIG_OUT), "line\nline\n");
    ck_assert_str_eq(rig_read(&job, RIG_ERR), "rankrun: cannot write the logs in \"logs/job\": File too large; "
                                              "the job runs on, but its logs are incomplete\n");
    ck_assert(say_loss_at(0));
    rig_close(&job);
}

TEST(a_log_that_was_removed_is_put_back_whole_and_a_rotated_one_is_left)
{
    rig job = {.rank_count = 2, .settings.log_dir.value = "logs"};
    rig_open(&job);
    rig_print(&job, 0, RIG_OUT, "before\n");
    rig_print(&job, 1, RIG_OUT, "rotated\n");
    ck_assert_int_eq(rename("logs", "old"), 0);
    ck_assert_int_eq(unlink("old/job/attempt_0/0/stdout.log"), 0);
    test_write_file("logs/job/attempt_0/1/stdout.log", "");
    rig_print(&job, 0, RIG_OUT, "after\n");
    output_end_attempt(job.output);
    ck_assert_str_eq(test_read_file("logs/job/attempt_0/0/stdout.log"), "before\nafter\n");
    ck_assert_str_eq(test_read_file("logs/job/attempt_0/1/stdout.log"), "");
    ck_assert_ptr_null(say_loss_at(0));
    rig_close(&job);
}

/* No local file system fails a close(), so this program has its own, which can fail as NFS's does. */
static const char *file_that_fails_to_close;

int close(int fd)
{
    bool fails = file_that_fails_to_close && file_is_at(fd, file_that_fails_to_close);
    int result = (int)syscall(SYS_close, fd);
    if (fails)
        errno = EIO;
    return fails ? -1 : result;
}

TEST_EACH(a_write_that_fails_only_when_the_file_is_closed_is_reported, 2)
{
    rig job = {.kind = RIG_FILE, .rank_count = 1, .settings.log_dir.value = "logs"};
    rig_open(&job);
    rig_print(&job, 0, RIG_OUT, "line\n");
    file_that_fails_to_close = _i ? "console.0" : "logs/job/attempt_0/0/stdout.log";
    rig_close(&job);
    assert_contains(say_loss_at(0), _i ? "to stdout: Input/output error" : "\"logs/job\": Input/output error");
    assert_contains(test_read_file("console.1"), say_loss_at(0));
}

TEST(a_message_that_cannot_be_written_outside_a_job_is_a_loss)
{
    rig job = {.rank_count = 1};
    rig_redirect(&job);
    dup2(job.readers[RIG_ERR], STDERR_FILENO);
    say(SAY_ERROR, "unheard");
    rig_start(&job);
    rig_close(&job);
    assert_contains(say_loss_at(0), "cannot write to stderr");
}
