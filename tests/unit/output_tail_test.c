/* The end of a rank's stderr, as the failure report quotes it. */
#include <string.h>

#include "base/scoped.h"
#include "base/size.h"
#include "output/tail.h"
#include "support/harness.h"

static const char *tail_of(const char *data, size_t size_bytes, size_t piece_bytes)
{
    tail kept = {0};
    for (size_t at = 0; at < size_bytes; at += piece_bytes)
        tail_add(&kept, data + at, size_min(piece_bytes, size_bytes - at));
    char text[TAIL_TEXT_BYTES];
    tail_text(&kept, 3, text);
    tail_free(&kept);
    return test_format("%s", text);
}

static const char *const cases[][2] = {
    {"", ""},
    {"no newline", "no newline"},
    {"1\n2\n3\n4\n", "2\n3\n4"},
    {"\n1\n\n  \n\tindented  \n\n", "1\n\tindented"},
    {"before\n\r10% long\r20%\r", "before\n20%"},
    {"dos\r\nlines\r\r\n", "dos\nlines"},
    {"\033[1;31mred\033[0m \033]0;title\a\033]8;;link\033\\text\n", "red text"},
    {"bell\a reset\033c \033[", "bell\\x07 reset\\x1bc \\x1b["},
    {"caf\xc3\xa9 \xff \xc2\x9b \xe2\x82", "caf\xc3\xa9 \\xff \\xc2\\x9b \\xe2\\x82"},
};

TEST_EACH(the_tail_is_what_a_reader_would_want_however_it_arrived, COUNT_OF(cases))
{
    ck_assert_str_eq(tail_of(cases[_i][0], strlen(cases[_i][0]), 1), cases[_i][1]);
    ck_assert_str_eq(tail_of(cases[_i][0], strlen(cases[_i][0]), 1000), cases[_i][1]);
}

TEST(a_long_running_bar_does_not_push_the_lines_before_it_out)
{
    static char text[8 * TAIL_BYTES];
    char *end = stpcpy(text, "warning\n");
    while (end < text + sizeof text - 16)
        end = stpcpy(end, "\r50% done");
    ck_assert_str_eq(tail_of(text, strlen(text), 777), "warning\n50% done");
}

TEST_EACH(a_long_line_keeps_its_end_and_says_so, 2)
{
    const char *line = test_format("%0*d\n", 3 * TAIL_BYTES, 7);
    ck_assert_str_eq(tail_of(line, strlen(line), _i ? 100 : MIB), test_format("...%0*d", TAIL_BYTES - 1, 7));
}

TEST(a_tail_of_nothing_but_zero_bytes_fits)
{
    static const char zeros[2 * TAIL_BYTES];
    ck_assert_uint_eq(strlen(tail_of(zeros, sizeof zeros, 100)), strlen("...") + strlen("\\x00") * TAIL_BYTES);
}
