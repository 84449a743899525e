/* Parses, builds and prints sets of ranges. */
#include "config/range_set.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    char text[sizeof ",-2147483648--2147483648"];
} range_text;

static const char *skip_blanks(const char *text)
{
    return text + strspn(text, " \t");
}

/* Parses a number, and moves the cursor past it and the blanks around it. */
static bool number_take(const char **cursor, int *number)
{
    const char *start = skip_blanks(*cursor);
    if (!isdigit((unsigned char)*start))
        return false;
    char *end;
    long long value = strtoll(start, &end, 10);
    if (value >= RANGE_OPEN)
        return false;
    *number = (int)value;
    *cursor = skip_blanks(end);
    return true;
}

static bool range_take(const char **cursor, id_range *range)
{
    if (!number_take(cursor, &range->first))
        return false;
    range->last = range->first;
    if (**cursor == '-') {
        *cursor = skip_blanks(*cursor + 1);
        if (!number_take(cursor, &range->last))
            range->last = RANGE_OPEN;
    }
    return **cursor == ',' || **cursor == '\0';
}

static int range_compare(const void *left, const void *right)
{
    const id_range *a = left, *b = right;
    return a->first != b->first ? a->first - b->first : a->last - b->last;
}

static void ranges_merge(range_set *set)
{
    qsort(set->ranges, set->count, sizeof *set->ranges, range_compare);
    size_t kept = 0;
    for (size_t i = 1; i < set->count; i++) {
        id_range next = set->ranges[i];
        if (next.first - 1 > set->ranges[kept].last)
            set->ranges[++kept] = next;
        else if (next.last > set->ranges[kept].last)
            set->ranges[kept].last = next.last;
    }
    set->count = kept + 1;
}

rankrun_status range_set_parse(arena *memory, const char *text, range_set *set)
{
    size_t count = 1;
    for (const char *comma = strchr(text, ','); comma; comma = strchr(comma + 1, ','))
        count++;
    range_set parsed = {.ranges = arena_allocate(memory, count * sizeof *parsed.ranges)};
    if (!parsed.ranges)
        return error_no_memory();
    for (const char *cursor = text; parsed.count < count; cursor++) {
        id_range range;
        if (!range_take(&cursor, &range))
            return error_set(RANKRUN_E_INVALID, "%s is not a list of numbers; write it like 0 or 1-3 or 0,2 or 2-",
                             text_quote(text).text);
        if (range.last < range.first)
            return error_set(RANKRUN_E_INVALID, "the range %d-%d runs backwards; write %d-%d", range.first, range.last,
                             range.last, range.first);
        int named = range.last == RANGE_OPEN ? range.first : range.last;
        if (named > parsed.highest_named)
            parsed.highest_named = named;
        parsed.ranges[parsed.count++] = range;
    }
    ranges_merge(&parsed);
    *set = parsed;
    return RANKRUN_OK;
}

void range_set_append(range_set *set, int number)
{
    if (set->count == 0 || set->ranges[set->count - 1].last != number - 1)
        set->ranges[set->count++].first = number;
    set->ranges[set->count - 1].last = set->highest_named = number;
}

bool range_set_contains(const range_set *set, int number)
{
    size_t low = 0, high = set->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (number < set->ranges[middle].first)
            high = middle;
        else if (number > set->ranges[middle].last)
            low = middle + 1;
        else
            return true;
    }
    return false;
}

int range_set_compare(const range_set *a, const range_set *b)
{
    if (a->count != b->count)
        return a->count < b->count ? -1 : 1;
    int order = 0;
    for (size_t i = 0; i < a->count && order == 0 && a->ranges != b->ranges; i++)
        order = range_compare(&a->ranges[i], &b->ranges[i]);
    return order;
}

static range_text range_format(const range_set *set, size_t index)
{
    id_range range = set->ranges[index];
    const char *comma = index > 0 ? "," : "";
    range_text result;
    if (range.last == range.first)
        snprintf(result.text, sizeof result.text, "%s%d", comma, range.first);
    else if (range.last == RANGE_OPEN)
        snprintf(result.text, sizeof result.text, "%s%d-", comma, range.first);
    else
        snprintf(result.text, sizeof result.text, "%s%d-%d", comma, range.first, range.last);
    return result;
}

void range_set_print(const range_set *set, FILE *out)
{
    for (size_t i = 0; i < set->count; i++)
        fputs(range_format(set, i).text, out);
}

phrase range_set_text(const range_set *set)
{
    phrase result = {""};
    char *end = result.text;
    const char *limit = result.text + sizeof result.text - sizeof(range_text) - sizeof ",...";
    size_t i = 0;
    for (; i < set->count && end < limit; i++)
        end = stpcpy(end, range_format(set, i).text);
    if (i < set->count)
        stpcpy(end, ",...");
    return result;
}
