/* What a terminal shows: prompts, progress bars, and the load's own bar. */
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <unistd.h>

#include "base/size.h"
#include "base/wait.h"
#include "support/output_rig.h"

static rig *open_terminal(output_mode mode)
{
    static rig job = {.kind = RIG_TERMINAL, .merged = true, .rank_count = 2};
    job.settings.output.value = (int)mode;
    rig_open(&job);
    return &job;
}

static void show(rig *job, int rank, const char *text)
{
    rig_print(job, rank, RIG_OUT, text);
    rig_await(job, RIG_OUT, text);
}

/* Lets every preview that is due appear. */
static const char *screen(rig *job)
{
    while (job->events.timers)
        loop_turn(&job->events, true);
    return screen_of(rig_read(job, RIG_OUT));
}

static struct winsize size_of(int fd)
{
    struct winsize size;
    ck_assert_int_eq(ioctl(fd, TIOCGWINSZ, &size), 0);
    return size;
}

TEST(ranks_see_a_terminal_that_passes_colours_and_adds_no_carriage_return)
{
    rig *job = open_terminal(OUTPUT_LINES);
    ck_assert(isatty(job->ranks[1][RIG_OUT]) && isatty(job->ranks[1][RIG_ERR]));
    rig_print(job, 1, RIG_ERR, "\033[31mred\033[0m\n");
    ck_assert_str_eq(rig_read(job, RIG_OUT), "\033[31mred\033[0m\r\n");
    rig_close(job);
}

TEST_EACH(the_size_follows_the_real_terminal_less_the_tag, 2)
{
    rig *job = open_terminal(_i ? OUTPUT_TAGGED : OUTPUT_LINES);
    int margin = _i ? (int)strlen("[rank 8] ") : 0;
    ck_assert_int_eq(size_of(job->ranks[0][RIG_ERR]).ws_col, RIG_COLUMNS - margin);
    ck_assert_int_eq(ioctl(STDOUT_FILENO, TIOCSWINSZ, &(struct winsize){.ws_row = 50, .ws_col = 132}), 0);
    output_resize(job->output);
    ck_assert_int_eq(size_of(job->ranks[0][RIG_OUT]).ws_col, 132 - margin);
    ck_assert_int_eq(size_of(job->ranks[1][RIG_ERR]).ws_row, 50);
    rig_close(job);
}

TEST(ranks_get_pipes_when_terminals_run_out)
{
    if (unshare(CLONE_NEWNS) < 0 || mount("devpts", "/dev/pts", "devpts", 0, "newinstance,max=3") < 0)
        test_skip("mounting a small pool of pseudo-terminals needs privileges");
    rig *job = open_terminal(OUTPUT_LINES);
    ck_assert(isatty(job->ranks[0][RIG_OUT]) && !isatty(job->ranks[1][RIG_OUT]));
    show(job, 1, "still heard");
    rig_close(job);
}

TEST(a_prompt_shows_and_each_key_is_echoed_with_no_delay)
{
    rig *job = open_terminal(OUTPUT_LINES);
    show(job, 0, "(Pdb) ");
    rig_print(job, 0, RIG_OUT, "n");
    ck_assert_str_eq(rig_read(job, RIG_OUT), "(Pdb) n");
    rig_close(job);
}

TEST(an_interrupted_prompt_is_repeated_when_it_goes_on)
{
    rig *job = open_terminal(OUTPUT_TAGGED);
    show(job, 0, "(Pdb) p");
    rig_print(job, 1, RIG_OUT, "step 1\n");
    rig_print(job, 0, RIG_OUT, " x\n");
    ck_assert_str_eq(screen(job), "[rank 8] (Pdb) p\n[rank 9] step 1\n[rank 8] (Pdb) p x\n");
    rig_close(job);
}

TEST_EACH(an_interrupted_line_that_was_complete_is_not_repeated, 2)
{
    rig *job = open_terminal(OUTPUT_LINES);
    show(job, 0, "done");
    say(SAY_NOTICE, "news");
    if (_i)
        rig_print(job, 0, RIG_OUT, "\n");
    output_end_attempt(job->output);
    ck_assert_str_eq(screen(job), "done\nrankrun: news\n");
    rig_close(job);
}

TEST_EACH(a_bar_stays_below_other_ranks_lines, 2)
{
    rig *job = open_terminal(_i ? OUTPUT_TAGGED : OUTPUT_LINES);
    const char *zero = _i ? "[rank 8] " : "", *one = _i ? "[rank 9] " : "";
    rig_print(job, 0, RIG_ERR, "\r10% of the way");
    ck_assert_str_eq(screen(job), test_format("%s10%% of the way", zero));
    rig_print(job, 0, RIG_ERR, "\r20% of the way");
    rig_print(job, 1, RIG_OUT, "loss\n");
    ck_assert_str_eq(screen(job), test_format("%sloss\n%s20%% of the way", one, zero));
    rig_print(job, 0, RIG_ERR, "\r99% of the way\r\n");
    ck_assert_str_eq(screen(job), test_format("%sloss\n%s99%% of the way\n", one, zero));
    rig_close(job);
}

TEST(two_bars_share_one_row_and_both_end_up_shown)
{
    rig *job = open_terminal(OUTPUT_LINES);
    show(job, 0, "\rthe first bar");
    show(job, 1, "\rsecond");
    ck_assert_str_eq(screen(job), "second");
    rig_print(job, 0, RIG_OUT, "\n");
    rig_print(job, 1, RIG_OUT, "\n");
    ck_assert_str_eq(screen(job), "the first bar\nsecond\n");
    rig_close(job);
}

TEST(the_loads_bar_waits_a_second_yields_to_lines_and_is_erased)
{
    rig *job = open_terminal(OUTPUT_LINES);
    int64_t start_ns = clock_now_ns();
    output_progress(job->output, 0, 400 * MIB);
    output_progress(job->output, 100 * MIB, 400 * MIB);
    const char *bar = "rankrun: loading the model  25% [#####               ] 100.0 MiB / 400.0 MiB";
    ck_assert_str_eq(screen(job), bar);
    ck_assert_int_ge(clock_now_ns() - start_ns, 1000 * NS_PER_MS);
    rig_print(job, 0, RIG_OUT, "hello\n");
    ck_assert_str_eq(screen(job), test_format("hello\n%s", bar));

    ck_assert_int_eq(ioctl(STDOUT_FILENO, TIOCSWINSZ, &(struct winsize){.ws_col = 32}), 0);
    output_progress(job->output, 200 * MIB, 400 * MIB);
    ck_assert_str_eq(screen(job), "hello\nrankrun: loading the model  50%");
    output_progress_end(job->output);
    ck_assert_str_eq(screen(job), "hello\n");
    rig_close(job);
}

TEST(a_quick_load_shows_nothing)
{
    rig *job = open_terminal(OUTPUT_LINES);
    output_progress(job->output, 1, 2);
    output_progress_end(job->output);
    screen(job);
    ck_assert_str_eq(rig_read(job, RIG_OUT), "");
    rig_close(job);
}

TEST(the_loads_bar_needs_a_terminal)
{
    rig job = {.merged = true, .rank_count = 1};
    rig_open(&job);
    output_progress(job.output, 1, 2);
    ck_assert_str_eq(screen(&job), "");
    rig_close(&job);
}
