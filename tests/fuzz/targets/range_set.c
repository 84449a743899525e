/* Fuzzes range sets: one holds the numbers that its text names, and prints as text that gives it again. */
#include <stdio.h>
#include <string.h>

#include "base/scoped.h"
#include "config/range_set.h"
#include "fuzz/fuzz.h"

void fuzz_prime(void)
{
    fuzz_add_seed(fuzz_text("0"));
    fuzz_add_seed(fuzz_text("9-, 4,0 ,2 - 3,12"));
    fuzz_add_seed(fuzz_text("1-3,2-5,7,2147483645-2147483646"));
    fuzz_add_words(", - 0 4095 2147483646 2147483647 99999999999999999999");
}

/* Goes through a sound text range by range, with no sorting or merging. */
static bool text_names(const char *text, long number)
{
    for (char *at = (char *)text;; at++) {
        long first = strtol(at, &at, 10), last = first;
        at += strspn(at, " \t");
        if (*at == '-') {
            const char *start = ++at;
            last = strtol(start, &at, 10);
            last = at == start ? RANGE_OPEN : last;
        }
        if (first <= number && number <= last)
            return true;
        at = strchr(at, ',');
        if (!at)
            return false;
    }
}

static void require_members(const range_set *set, const char *text)
{
    for (int number = 0; number < 16; number++)
        fuzz_require(range_set_contains(set, number) == text_names(text, number), range_set_text(set).text);
    for (size_t i = 0; i < set->count; i++) {
        id_range range = set->ranges[i];
        fuzz_require(text_names(text, range.first) && text_names(text, range.last), range_set_text(set).text);
        fuzz_require(!text_names(text, range.first - 1L) && !text_names(text, range.last + 1L),
                     range_set_text(set).text);
    }
}

static void require_read_back(arena *memory, const range_set *set)
{
    scoped_free char *text = NULL;
    size_t size_bytes;
    FILE *out = open_memstream(&text, &size_bytes);
    fuzz_require(out, "out of memory");
    range_set_print(set, out);
    fuzz_require(fclose(out) == 0, "out of memory");
    range_set again;
    fuzz_require_ok(range_set_parse(memory, text, &again));
    fuzz_require(range_set_compare(set, &again) == 0, text);
    phrase brief = range_set_text(set);
    fuzz_require(strncmp(brief.text, text, strcspn(brief.text, ".")) == 0, brief.text);
}

bool fuzz_try(fuzz_bytes input)
{
    scoped_free char *text = fuzz_copy(input);
    scoped(arena_free) arena memory = {0};
    range_set set;
    if (range_set_parse(&memory, text, &set) != RANKRUN_OK) {
        fuzz_require_text(rankrun_last_error());
        return false;
    }
    require_members(&set, text);
    require_read_back(&memory, &set);
    return true;
}
