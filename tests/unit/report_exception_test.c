/* A rank's error file gives its exception's first line, or nothing, whatever is in it. */
#include "base/io.h"
#include "base/scoped.h"
#include "report/exception.h"
#include "support/harness.h"

static void assert_reads(const char *json, const char *expected)
{
    scoped_fd fd = io_memfd_sealed("error", json, strlen(json));
    ck_assert_int_ge(fd, 0);
    phrase line = exception_read(fd);
    ck_assert_str_eq(line.text, expected);
}

static const char *const files[][2] = {
    {"{\"message\": \"ValueError: \\u00e9\\nmore\"}", "\"ValueError: é\""},
    {"{\"message\": {\"extraInfo\": {\"message\": \"no\"}, \"message\": \"KeyError\"}}", "\"KeyError\""},
    {"{\"message\": {\"message\": {\"message\": \"too deep\"}}}", ""},
    {"{\"message\": \"cut sh", ""},
    {"{\"message\": 3}", ""},
    {"[]", ""},
    {"", ""},
};

TEST_EACH(the_message_is_found_where_torch_puts_it, COUNT_OF(files))
{
    assert_reads(files[_i][0], files[_i][1]);
}

TEST(a_huge_traceback_does_not_hide_the_message)
{
    assert_reads(test_format("{\"message\": {\"message\": \"first\", \"extraInfo\": \"%017000000d\"}}", 0),
                 "\"first\"");
}
