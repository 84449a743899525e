/* Decodes a JSON string. */
#include "format/unescape.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

enum {
    UNIT_BYTES = 6, /* \uXXXX */
    HIGH_SURROGATE = 0xd800,
    LOW_SURROGATE = 0xdc00,
    SURROGATES_END = 0xe000
};

/* Takes one UTF-16 code unit, or returns -1. */
static long take_unit(const char **from, const char *end)
{
    char digits[5] = {0};
    if (end - *from < UNIT_BYTES || memcmp(*from, "\\u", 2) != 0)
        return -1;
    memcpy(digits, *from + 2, 4);
    *from += UNIT_BYTES;
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
}

/* Takes one escape, or a pair of surrogates, and returns its code point or -1. */
static long take_escape(const char **from, const char *end)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = memchr(letters, (*from)[1], sizeof letters - 1);
    if (letter) {
        *from += 2;
        return meanings[letter - letters];
    }
    long first = take_unit(from, end);
    if (first < HIGH_SURROGATE || first >= SURROGATES_END)
        return first;
    long second = take_unit(from, end);
    bool is_pair = first < LOW_SURROGATE && second >= LOW_SURROGATE && second < SURROGATES_END;
    return is_pair ? 0x10000 + ((first - HIGH_SURROGATE) << 10) + (second - LOW_SURROGATE) : -1;
}

ssize_t json_unescape(const char *from, const char *end, char *to)
{
    const char *start = to;
    while (from < end) {
        if (*from == '\\') {
            long code = take_escape(&from, end);
            if (code < 0)
                return -1;
            to = text_put_character(to, (uint32_t)code);
            continue;
        }
        size_t length = text_character_bytes(from);
        if (length == 0 || (unsigned char)*from < ' ')
            return -1;
        while (length-- > 0)
            *to++ = *from++;
    }
    return to - start;
}
