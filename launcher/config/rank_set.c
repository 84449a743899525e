/* Sets of small numbers, such as ranks or CPUs. */
#include "config/rank_set.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

typedef struct {
    char text[sizeof ",-2147483648--2147483648"];
} range_text;

static const char *skip_blanks(const char *text)
{
    return text + strspn(text, " \t");
}

/* Moves past the number and the blanks around it. */
static bool number_take(const char **cursor, int *number)
{
    const char *start = skip_blanks(*cursor);
    if (!isdigit((unsigned char)*start))
        return false;
    char *end;
    long long value = strtoll(start, &end, 10);
    if (value >= RANK_SET_OPEN)
        return false;
    *number = (int)value;
    *cursor = skip_blanks(end);
    return true;
}

static bool range_take(const char **cursor, rank_range *range)
{
    if (!number_take(cursor, &range->first))
        return false;
    range->last = range->first;
    if (**cursor == '-') {
        *cursor = skip_blanks(*cursor + 1);
        if (!number_take(cursor, &range->last))
            range->last = RANK_SET_OPEN;
    }
    return **cursor == ',' || **cursor == '\0';
}

static int range_compare(const void *left, const void *right)
{
    const rank_range *a = left, *b = right;
    return a->first != b->first ? a->first - b->first : a->last - b->last;
}

static void ranges_merge(rank_set *set)
{
    qsort(set->ranges, set->count, sizeof *set->ranges, range_compare);
    size_t kept = 0;
    for (size_t i = 1; i < set->count; i++) {
        rank_range next = set->ranges[i];
        if (next.first - 1 > set->ranges[kept].last)
            set->ranges[++kept] = next;
        else if (next.last > set->ranges[kept].last)
            set->ranges[kept].last = next.last;
    }
    set->count = kept + 1;
}

static rankrun_status ranges_read(const char *text, rank_set *set)
{
    for (const char *cursor = text;; cursor++) {
        rank_range range;
        if (!range_take(&cursor, &range))
            return error_set(RANKRUN_E_INVALID, "%s is not a list of numbers; write it like 0 or 1-3 or 0,2 or 2-",
                             text_quote(text).text);
        if (range.last < range.first)
            return error_set(RANKRUN_E_INVALID, "the range %d-%d runs backwards; write %d-%d", range.first, range.last,
                             range.last, range.first);
        int named = range.last == RANK_SET_OPEN ? range.first : range.last;
        if (named > set->highest_named)
            set->highest_named = named;
        set->ranges[set->count++] = range;
        if (*cursor == '\0')
            return RANKRUN_OK;
    }
}

rankrun_status rank_set_parse(const char *text, rank_set *set)
{
    size_t most = 1;
    for (const char *comma = strchr(text, ','); comma; comma = strchr(comma + 1, ','))
        most++;
    *set = (rank_set){.ranges = calloc(most, sizeof *set->ranges)};
    if (!set->ranges)
        return error_no_memory();
    rankrun_status status = ranges_read(text, set);
    if (status == RANKRUN_OK)
        ranges_merge(set);
    else
        rank_set_free(set);
    return status;
}

void rank_set_free(rank_set *set)
{
    free(set->ranges);
    *set = (rank_set){0};
}

bool rank_set_contains(const rank_set *set, int number)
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

int rank_set_compare(const rank_set *a, const rank_set *b)
{
    if (a->count != b->count)
        return a->count < b->count ? -1 : 1;
    int order = 0;
    for (size_t i = 0; i < a->count && order == 0 && a->ranges != b->ranges; i++)
        order = range_compare(&a->ranges[i], &b->ranges[i]);
    return order;
}

static range_text range_format(const rank_set *set, size_t index)
{
    rank_range range = set->ranges[index];
    const char *comma = index > 0 ? "," : "";
    range_text result;
    if (range.last == range.first)
        snprintf(result.text, sizeof result.text, "%s%d", comma, range.first);
    else if (range.last == RANK_SET_OPEN)
        snprintf(result.text, sizeof result.text, "%s%d-", comma, range.first);
    else
        snprintf(result.text, sizeof result.text, "%s%d-%d", comma, range.first, range.last);
    return result;
}

void rank_set_print(const rank_set *set, FILE *out)
{
    for (size_t i = 0; i < set->count; i++)
        fputs(range_format(set, i).text, out);
}

phrase rank_set_text(const rank_set *set)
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
