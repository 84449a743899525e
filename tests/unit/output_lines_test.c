/* Lines stay whole and bytes stay as they were, where the launcher's output is no terminal. */
#include <string.h>

#include "base/io.h"
#include "base/scoped.h"
#include "base/size.h"
#include "support/output_rig.h"

static const rig_kind kinds[] = {RIG_PIPE, RIG_SOCKET, RIG_FILE};

TEST_EACH(a_line_written_in_pieces_is_not_mixed, COUNT_OF(kinds))
{
    rig job = {.kind = kinds[_i], .rank_count = 2};
    rig_open(&job);
    rig_print(&job, 0, RIG_OUT, "one ");
    rig_print(&job, 1, RIG_OUT, "two\nthree ");
    rig_print(&job, 1, RIG_ERR, "warning\n");
    rig_print(&job, 0, RIG_OUT, "ends\n");
    rig_print(&job, 1, RIG_OUT, "too\n");
    ck_assert_str_eq(rig_read(&job, RIG_OUT), "two\none ends\nthree too\n");
    ck_assert_str_eq(rig_read(&job, RIG_ERR), "warning\n");
    rig_close(&job);
}

TEST(tags_name_the_global_rank_on_every_line)
{
    rig job = {.rank_count = 2, .settings.output.value = OUTPUT_TAGGED};
    rig_open(&job);
    rig_print(&job, 1, RIG_OUT, "a\n\nb");
    rig_print(&job, 0, RIG_OUT, "d\n");
    rig_print(&job, 1, RIG_OUT, "\rc\n");
    ck_assert_str_eq(rig_read(&job, RIG_OUT), "[rank 9] a\n[rank 9] \n[rank 8] d\n[rank 9] b\rc\n");
    rig_close(&job);
}

TEST_EACH(a_line_of_one_mebibyte_stays_whole_when_both_streams_land_in_one_place, COUNT_OF(kinds))
{
    rig job = {.kind = kinds[_i], .merged = true, .rank_count = 1};
    rig_open(&job);
    const char *line = test_format("%0*d", (int)MIB, 7);
    rig_print(&job, 0, RIG_OUT, line);
    rig_print(&job, 0, RIG_ERR, "between\n");
    rig_print(&job, 0, RIG_OUT, "\n");
    ck_assert(strcmp(rig_read(&job, RIG_OUT), test_format("between\n%s\n", line)) == 0);
    rig_close(&job);
}

TEST(a_longer_line_is_split_but_not_mixed)
{
    rig job = {.rank_count = 2};
    rig_open(&job);
    const char *start = test_format("%0*d", (int)MIB + 1, 7);
    rig_print(&job, 0, RIG_OUT, start);
    rig_print(&job, 1, RIG_OUT, "between\n");
    rig_print(&job, 0, RIG_OUT, "rest\n");
    ck_assert(strcmp(rig_read(&job, RIG_OUT), test_format("%s\nbetween\nrest\n", start)) == 0);
    rig_close(&job);
}

TEST_EACH(binary_output_passes_through, 2)
{
    static unsigned char bytes[3 << 20];
    uint64_t seed = 1;
    for (size_t i = 0; i < sizeof bytes; i++) {
        bytes[i] = (unsigned char)test_random(&seed);
        if (i > MIB && bytes[i] == '\n')
            bytes[i] = '\r';
    }
    rig job = {.rank_count = 1 + _i};
    rig_open(&job);
    rig_write(&job, 0, RIG_OUT, bytes, sizeof bytes);
    output_end_attempt(job.output);
    const char *seen = rig_read(&job, RIG_OUT);
    ck_assert_uint_eq(job.seen_bytes[RIG_OUT], sizeof bytes);
    ck_assert(memcmp(seen, bytes, sizeof bytes) == 0);
    rig_close(&job);
}

TEST(a_lone_ranks_prompt_is_not_held)
{
    rig job = {.rank_count = 1};
    rig_open(&job);
    rig_print(&job, 0, RIG_OUT, "name? ");
    ck_assert_str_eq(rig_read(&job, RIG_OUT), "name? ");
    rig_close(&job);
}

TEST(last_lines_with_no_newline_are_neither_lost_nor_merged)
{
    rig job = {.merged = true, .rank_count = 2};
    rig_open(&job);
    rig_print(&job, 0, RIG_OUT, "zero");
    rig_print(&job, 1, RIG_OUT, "one");
    fd_close(&job.ranks[1][RIG_OUT]);
    ck_assert_str_eq(rig_read(&job, RIG_OUT), "one");
    rig_restart(&job, 1);
    rig_print(&job, 0, RIG_OUT, "again");
    output_end_attempt(job.output);
    say(SAY_ERROR, "the report");
    ck_assert_str_eq(rig_read(&job, RIG_OUT), "one\nzero\nagain\nrankrun: the report\n");
    rig_close(&job);
}

TEST(a_ranks_childs_output_is_shown_until_the_attempt_ends)
{
    rig job = {.rank_count = 2};
    rig_open(&job);
    ck_assert(io_write_all(job.ranks[0][RIG_ERR], "last words\n", 11));
    output_rank_exited(job.output, 0);
    ck_assert_str_eq(output_stderr_tail(job.output, 0), "last words");
    rig_print(&job, 0, RIG_ERR, "straggler\n");
    output_end_attempt(job.output);
    ck_assert(!io_write_all(job.ranks[0][RIG_ERR], "late\n", 5) && errno == EPIPE);
    ck_assert_str_eq(rig_read(&job, RIG_ERR), "last words\nstraggler\n");
    rig_close(&job);
}

TEST(the_templates_output_is_shown_across_attempts)
{
    rig job = {.rank_count = 2, .settings.output.value = OUTPUT_TAGGED};
    rig_open(&job);
    int fds[2];
    assert_ok(output_connect(job.output, OUTPUT_TEMPLATE, fds));
    ck_assert(io_write_all(fds[RIG_ERR], "first", 5));
    rig_restart(&job, 1);
    ck_assert(io_write_all(fds[RIG_ERR], "\nsecond", 7));
    output_rank_exited(job.output, OUTPUT_TEMPLATE);
    assert_contains(rig_read(&job, RIG_ERR), "[template] first\n");
    assert_contains(rig_read(&job, RIG_ERR), "[template] second");
    ck_assert_str_eq(output_stderr_tail(job.output, OUTPUT_TEMPLATE), "first\nsecond");
    close(fds[RIG_OUT]);
    close(fds[RIG_ERR]);
    rig_close(&job);
}

TEST(raw_output_does_not_go_through_the_launcher)
{
    rig job = {.rank_count = 2, .settings.output.value = OUTPUT_RAW};
    rig_open(&job);
    ck_assert(io_write_all(job.ranks[0][RIG_OUT], "a", 1) && io_write_all(job.ranks[1][RIG_OUT], "b", 1));
    char seen[4] = "";
    ck_assert_int_eq(read(job.readers[RIG_OUT], seen, sizeof seen - 1), 2);
    ck_assert_str_eq(seen, "ab");
    rig_close(&job);
}

TEST_EACH(a_progress_bar_shows_as_it_goes_and_goes_on_below_another_ranks_line, COUNT_OF(kinds))
{
    rig job = {.kind = kinds[_i], .rank_count = 2};
    rig_open(&job);
    rig_print(&job, 1, RIG_ERR, "no ");
    rig_print(&job, 0, RIG_ERR, "\r1%");
    rig_await(&job, RIG_ERR, "1%");
    rig_print(&job, 0, RIG_ERR, "\r2%");
    ck_assert_str_eq(rig_await(&job, RIG_ERR, "2%"), "\r1%\r2%");
    rig_print(&job, 1, RIG_ERR, "bar\n");
    rig_print(&job, 0, RIG_ERR, _i ? "\r3%\n" : "\n");
    ck_assert_str_eq(rig_read(&job, RIG_ERR), _i ? "\r1%\r2%\nno bar\n\r3%\n" : "\r1%\r2%\nno bar\n");
    rig_close(&job);
}

TEST(the_bars_of_several_ranks_get_a_tagged_line_each_and_not_one_for_each_step)
{
    rig job = {.rank_count = 2, .settings.output.value = OUTPUT_TAGGED};
    rig_open(&job);
    rig_print(&job, 0, RIG_ERR, "\ra");
    rig_print(&job, 1, RIG_ERR, "\rb");
    rig_await(&job, RIG_ERR, "\r[rank 8] a");
    assert_contains(rig_await(&job, RIG_ERR, "\r[rank 9] b"), "\n[rank ");
    for (int step = 0; step < 100; step++) {
        rig_print(&job, 0, RIG_ERR, "\ra");
        rig_print(&job, 1, RIG_ERR, "\rb");
    }
    output_end_attempt(job.output);
    int lines = 0, steps = 0;
    char *rest = test_format("%s", rig_read(&job, RIG_ERR));
    for (const char *line; (line = strsep(&rest, "\n")); lines++) {
        const char *step = strncmp(line, "[rank 8] ", 9) == 0 ? "\r[rank 8] a" : "\r[rank 9] b";
        for (line += strlen("[rank 8] "); *line; line += strlen(step), steps++)
            ck_assert_msg(strncmp(line, step, strlen(step)) == 0, "%s", line);
    }
    ck_assert(steps == 202 && lines < 20);
    rig_close(&job);
}

static const char *const prefixes[][2] = {
    {"[${role_name}${local_rank}]:", "[trainer1]:"},
    {"$rank/$local_rank ", "9/1 "},
    {"$$rank $$$rank $ranks ${rank ${RANK} $ %s$", "$rank $9 $ranks ${rank ${RANK} $ %s$"},
};

TEST_EACH(a_prefix_template_is_filled_in_as_torchrun_does_it, COUNT_OF(prefixes))
{
    rig job = {.rank_count = 2, .settings = {.output.value = OUTPUT_TAGGED, .role.value = "trainer"}};
    job.settings.log_line_prefix_template.value = prefixes[_i][0];
    rig_open(&job);
    rig_print(&job, 1, RIG_OUT, "a\nb\n");
    ck_assert_str_eq(rig_read(&job, RIG_OUT), test_format("%sa\n%sb\n", prefixes[_i][1], prefixes[_i][1]));
    rig_close(&job);
}
