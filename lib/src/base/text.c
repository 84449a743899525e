/* Quotes and formats short texts for messages, and suggests spellings. */
#include "base/text.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/scoped.h"
#include "base/size.h"

size_t text_character_bytes(const char *text)
{
    const unsigned char *bytes = (const unsigned char *)text;
    if (bytes[0] < 0x80)
        return 1;
    size_t length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
    uint32_t code = bytes[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (bytes[i] & 0x3fU);
    }
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return bytes[0] >= 0xc2 && bytes[0] <= 0xf4 && code >= least[length] && code <= 0x10ffff && !surrogate ? length : 0;
}

bool text_is_printable(const char *text)
{
    const unsigned char *bytes = (const unsigned char *)text;
    bool is_control = bytes[0] < 0x20 || bytes[0] == 0x7f || (bytes[0] == 0xc2 && bytes[1] < 0xa0);
    return !is_control && text_character_bytes(text) > 0;
}

char *text_cut(char *text, size_t most_bytes)
{
    if (strlen(text) <= most_bytes)
        return text;
    char *end = text + most_bytes - strlen("...");
    while (end > text && text_character_bytes(end) == 0)
        end--;
    stpcpy(end, "...");
    return text;
}

phrase text_quote(const char *raw)
{
    static const char hex[] = "0123456789abcdef";
    phrase quoted = {"\""};
    char *out = quoted.text + 1;
    const char *end = quoted.text + sizeof quoted.text - sizeof "\\xff...\"";
    while (*raw && out < end) {
        unsigned char first = (unsigned char)*raw;
        size_t length = text_character_bytes(raw);
        if (!text_is_printable(raw)) {
            out = mempcpy(out, (char[]){'\\', 'x', hex[first >> 4], hex[first & 15]}, 4);
            raw++;
            continue;
        }
        if (first == '"' || first == '\\')
            *out++ = '\\';
        out = mempcpy(out, raw, length);
        raw += length;
    }
    stpcpy(out, *raw ? "...\"" : "\"");
    return quoted;
}

phrase text_bytes(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double amount = (double)bytes;
    size_t unit = 0;
    for (; amount >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        amount /= 1024;
    phrase result;
    snprintf(result.text, sizeof result.text, "%.*f %s", unit > 0, amount, units[unit]);
    return result;
}

enum {
    SPELLING_MAX_BYTES = 128
};

static bool is_same_letter(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Each insertion, deletion, replacement or swap of two adjacent letters counts as one edit. Case is ignored. */
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    uint8_t cost[SPELLING_MAX_BYTES + 1][SPELLING_MAX_BYTES + 1];
    for (size_t i = 0; i <= a_length; i++) {
        for (size_t j = 0; j <= b_length; j++) {
            uint64_t best = i + j;
            if (i > 0 && j > 0) {
                best = size_min(cost[i - 1][j], cost[i][j - 1]) + 1;
                best = size_min(best, cost[i - 1][j - 1] + (is_same_letter(a[i - 1], b[j - 1]) ? 0U : 1U));
            }
            if (i > 1 && j > 1 && is_same_letter(a[i - 1], b[j - 2]) && is_same_letter(a[i - 2], b[j - 1]))
                best = size_min(best, cost[i - 2][j - 2] + 1U);
            cost[i][j] = (uint8_t)best;
        }
    }
    return cost[a_length][b_length];
}

void spelling_offer(spelling *search, const char *candidate)
{
    size_t word_length = strlen(search->word), length = strlen(candidate);
    size_t allowed = search->best ? search->distance : word_length / 3 + 1;
    if (word_length > SPELLING_MAX_BYTES || length > SPELLING_MAX_BYTES || length > word_length + allowed ||
        word_length > length + allowed)
        return;
    size_t distance = edit_distance(search->word, word_length, candidate, length);
    if (search->best ? distance < allowed : distance <= allowed) {
        search->best = candidate;
        search->distance = distance;
    }
}
