/* Strings decode exactly as Jansson decodes them. */
#include <jansson.h>

#include "base/scoped.h"
#include "format/unescape.h"
#include "support/harness.h"

TEST(random_strings_are_decoded_or_refused_as_jansson_does)
{
    static const char *const parts[] = {
        "a",
        "0",
        "u",
        "é",
        "重",
        "😀",
        "\x7f",
        "\n",
        "\xc3",
        "\x80",
        "\xed\xa0\x80",
        "\\\"",
        "\\\\",
        "\\/",
        "\\b",
        "\\f",
        "\\n",
        "\\r",
        "\\t",
        "\\x",
        "\\u",
        "\\u004",
        "\\u0000",
        "\\u007f",
        "\\u0080",
        "\\u07FF",
        "\\u0800",
        "\\uffff",
        "\\ud800",
        "\\udbff",
        "\\udc00",
        "\\udfff",
        "\\ue000",
        "\\ud83d\\ude00",
        "\\u+041",
    };
    uint64_t seed = 1;
    for (int round = 0; round < 20000; round++) {
        char quoted[64] = "\"", decoded[64], *end = quoted + 1;
        for (int i = round % 5; i > 0; i--)
            end = stpcpy(end, parts[test_random(&seed) % COUNT_OF(parts)]);
        *end = '"';
        json_t *expected = json_loads(quoted, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
        ssize_t length = json_unescape(quoted + 1, end, decoded);
        bool agrees = expected ? (size_t)length == json_string_length(expected) &&
                                     memcmp(decoded, json_string_value(expected), (size_t)length) == 0
                               : length < 0;
        ck_assert_msg(agrees, "they differ on %s", quoted);
        json_decref(expected);
    }
}
