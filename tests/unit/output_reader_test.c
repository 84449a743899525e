/* A reader that is slow or gone, or a disk that is full, never stops the loop and never piles output up. */
#include <fcntl.h>
#include <pty.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/scoped.h"
#include "base/size.h"
#include "support/output_rig.h"

enum {
    NOBODY = 65534,
    LINE_BYTES = 512,
    QUIET_TURNS = 100
};

/* Writes lines, with the loop turning and nobody reading, until the rank would block. Returns how many. */
static size_t write_until_blocked(rig *job, int rank)
{
    char line[LINE_BYTES];
    memset(line, 'a' + rank, sizeof line - 1);
    line[sizeof line - 1] = '\n';
    int fd = job->ranks[rank][RIG_OUT];
    ck_assert_int_eq(fcntl(fd, F_SETFL, O_NONBLOCK), 0);
    size_t total_bytes = 0;
    for (int refusals = 0; refusals < QUIET_TURNS || output_is_flushed(job->output);) {
        size_t offset_bytes = total_bytes % sizeof line;
        ssize_t written = write(fd, line + offset_bytes, sizeof line - offset_bytes);
        refusals = written > 0 ? 0 : refusals + 1;
        total_bytes += written > 0 ? (size_t)written : 0;
        if (total_bytes > 4 * MIB)
            ck_abort_msg("the launcher takes output that nobody reads");
        loop_turn(&job->events, false);
    }
    return total_bytes / sizeof line;
}

static size_t count_parts(const char *text, const char *part)
{
    size_t count = 0;
    for (const char *end = text + strlen(text); (text = memmem(text, (size_t)(end - text), part, strlen(part))); text++)
        count++;
    return count;
}

static size_t count_lines_of(rig *job, int rank)
{
    char line[LINE_BYTES + 1] = "";
    memset(line, 'a' + rank, LINE_BYTES - 1);
    line[LINE_BYTES - 1] = '\n';
    return count_parts(screen_of(rig_read(job, RIG_OUT)), line);
}

static void check_back_pressure(rig *job)
{
    size_t first = write_until_blocked(job, 0), second = write_until_blocked(job, 1);
    ck_assert(!(fcntl(STDOUT_FILENO, F_GETFL) & O_NONBLOCK));
    rig_print(job, 0, RIG_ERR, "stderr flows\n");
    output_end_attempt(job->output);
    ck_assert_uint_eq(count_lines_of(job, 0), first);
    ck_assert_uint_eq(count_lines_of(job, 1), second);
    ck_assert(!say_loss_at(0));
}

static const rig_kind readable[] = {RIG_PIPE, RIG_SOCKET, RIG_TERMINAL};

TEST_EACH(a_slow_reader_holds_the_ranks_back_and_misses_nothing, COUNT_OF(readable))
{
    rig job = {.kind = readable[_i], .rank_count = 2};
    rig_open(&job);
    check_back_pressure(&job);
    rig_close(&job);
}

TEST(a_slow_reader_of_a_pipe_that_cannot_be_opened_again_misses_nothing)
{
    rig job = {.rank_count = 2};
    rig_redirect(&job);
    ck_assert_int_eq(fchmod(STDOUT_FILENO, 0), 0);
    if (geteuid() == 0 && seteuid(NOBODY) < 0)
        test_skip("root can open anything, and cannot become another user here");
    ck_assert_int_lt(open("/proc/self/fd/1", O_WRONLY), 0);
    rig_start(&job);
    ck_assert_int_eq(seteuid(getuid()), 0);
    check_back_pressure(&job);
    rig_close(&job);
}

TEST(ranks_go_on_when_the_reader_does)
{
    rig job = {.rank_count = 2};
    rig_open(&job);
    size_t first = write_until_blocked(&job, 0), second = write_until_blocked(&job, 1);
    while (job.seen_bytes[RIG_OUT] < (first + second) * LINE_BYTES)
        rig_read(&job, RIG_OUT);
    rig_print(&job, 1, RIG_OUT, "more\n");
    assert_contains(rig_read(&job, RIG_OUT), "\nmore\n");
    rig_close(&job);
}

TEST(a_stuck_stdout_does_not_hold_up_stderr)
{
    rig job = {.rank_count = 1};
    rig_open(&job);
    write_until_blocked(&job, 0);
    ck_assert(io_write_all(job.ranks[0][RIG_ERR], "alive\n", 6));
    loop_turn(&job.events, true);
    char seen[8] = "";
    ck_assert_int_eq(read(job.readers[RIG_ERR], seen, sizeof seen - 1), 6);
    rig_close(&job);
}

TEST(the_master_side_of_a_terminal_is_written_to_as_given)
{
    rig job = {.rank_count = 1};
    rig_redirect(&job);
    int master, slave;
    if (openpty(&master, &slave, NULL, NULL, NULL) < 0)
        test_skip("this machine has no pseudo-terminals");
    dup2(master, STDOUT_FILENO);
    rig_start(&job);
    ck_assert(io_write_all(job.ranks[0][RIG_OUT], "typed\n", 6));
    output_end_attempt(job.output);
    char seen[8] = "";
    ck_assert_int_eq(read(slave, seen, sizeof seen - 1), 6);
    close(master);
    close(slave);
    rig_close(&job);
}

TEST_EACH(the_next_write_after_the_reader_closes_fails_as_in_a_pipeline, 4)
{
    rig job = {.kind = _i % 2 ? RIG_SOCKET : RIG_PIPE, .rank_count = 2};
    rig_open(&job);
    if (_i >= 2)
        write_until_blocked(&job, 0);
    fd_close(&job.readers[RIG_OUT]);
    loop_turn(&job.events, true);
    for (int attempt = 1; attempt <= 2; attempt++) {
        ck_assert(!io_write_all(job.ranks[1][RIG_OUT], "x\n", 2) && errno == EPIPE);
        rig_print(&job, 1, RIG_ERR, "y\n");
        rig_restart(&job, attempt);
    }
    ck_assert_str_eq(rig_read(&job, RIG_ERR), "y\ny\n");
    ck_assert(output_reader_closed(job.output) && !say_loss_at(0));
    rig_close(&job);
}

TEST(a_full_disk_is_reported_once_and_the_ranks_go_on)
{
    rig job = {.rank_count = 1};
    rig_redirect(&job);
    int full = open("/dev/full", O_WRONLY);
    if (full < 0)
        test_skip("this machine has no /dev/full");
    dup2(full, STDOUT_FILENO);
    close(full);
    rig_start(&job);
    rig_print(&job, 0, RIG_OUT, "one\n");
    rig_print(&job, 0, RIG_OUT, "two\n");
    ck_assert_uint_eq(count_parts(rig_read(&job, RIG_ERR), "rankrun: cannot write to stdout: No space left"), 1);
    ck_assert(say_loss_at(0) && !output_reader_closed(job.output));
    rig_close(&job);
}

TEST(output_resumes_on_a_fresh_line_when_the_disk_has_room_again)
{
    rig job = {.kind = RIG_FILE, .rank_count = 2};
    rig_open(&job);
    struct rlimit usual, tight;
    ck_assert_int_eq(getrlimit(RLIMIT_FSIZE, &usual), 0);
    tight = (struct rlimit){.rlim_cur = 4, .rlim_max = usual.rlim_max};
    ck_assert(io_write_all(job.ranks[0][RIG_OUT], "too long\n", 9));
    /* Check notes each assertion in a file, so none can be made under the limit. */
    setrlimit(RLIMIT_FSIZE, &tight);
    loop_turn(&job.events, true);
    setrlimit(RLIMIT_FSIZE, &usual);
    rig_print(&job, 1, RIG_OUT, "next\n");
    ck_assert_str_eq(rig_read(&job, RIG_OUT), "too \nnext\n");
    rig_close(&job);
}

TEST(a_terminal_that_hangs_up_does_not_fail_the_ranks_writes)
{
    rig job = {.kind = RIG_TERMINAL, .merged = true, .rank_count = 1, .settings.log_dir.value = "logs"};
    rig_open(&job);
    fd_close(&job.readers[RIG_OUT]);
    rig_print(&job, 0, RIG_OUT, "saving\n");
    rig_print(&job, 0, RIG_OUT, "saved\n");
    ck_assert_str_eq(test_read_file("logs/job/attempt_0/0/stdout.log"), "saving\nsaved\n");
    rig_close(&job);
}
