/* Names from outside stay harmless text in messages. */
#include "base/text.h"
#include "support/harness.h"

TEST(quoting_escapes_controls_and_bad_utf8_but_keeps_other_scripts)
{
    ck_assert_str_eq(text_quote("a\"b\\\n\x1b[0m").text, "\"a\\\"b\\\\\\x0a\\x1b[0m\"");
    ck_assert_str_eq(text_quote("重み.é").text, "\"重み.é\"");
    ck_assert_str_eq(text_quote("\xff\xc2\x9b\xed\xa0\x80").text, "\"\\xff\\xc2\\x9b\\xed\\xa0\\x80\"");
}

TEST(a_long_name_is_cut_visibly)
{
    phrase quoted = text_quote(test_format("%05000d", 1));
    ck_assert_str_eq(quoted.text + strlen(quoted.text) - 5, "0...\"");
}

TEST(sizes_read_as_people_write_them)
{
    ck_assert_str_eq(text_bytes(12).text, "12 B");
    ck_assert_str_eq(text_bytes(1536).text, "1.5 KiB");
    ck_assert_str_eq(text_bytes(UINT64_MAX).text, "16.0 EiB");
}

static const char *nearest_policy(const char *word)
{
    spelling search = {.word = word};
    spelling_offer(&search, "cow");
    spelling_offer(&search, "clone");
    spelling_offer(&search, "shared");
    return search.best;
}

TEST(only_a_near_spelling_is_suggested)
{
    ck_assert_str_eq(nearest_policy("clon"), "clone");
    ck_assert_str_eq(nearest_policy("SAHRED"), "shared");
    ck_assert_ptr_null(nearest_policy("private"));
}
