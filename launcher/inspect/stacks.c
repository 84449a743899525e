/* Groups equal stacks, and prints them. */
#include "inspect/stacks.h"

#include <string.h>

#include "config/config.h"
#include "io/json_text.h"
#include "io/safe_text.h"
#include "io/say.h"

static const char *const kind_names[] = {[STACK_OF_RANK] = "rank",
                                         [STACK_OF_TEMPLATE] = "template",
                                         [STACK_OF_THREAD] = "thread",
                                         [STACK_OF_CHILD] = "child"};

/* Samples that lie side by side, and have one kind and text. */
typedef struct {
    const stack_sample *first;
    size_t count;
} stack_group;

static int compare_stacks(const stack_sample *a, const stack_sample *b)
{
    return a->kind != b->kind ? (int)a->kind - (int)b->kind : strcmp(a->text, b->text);
}

static int compare_samples(const void *left, const void *right)
{
    const stack_sample *a = left, *b = right;
    int order = compare_stacks(a, b);
    return order != 0 ? order : a->rank != b->rank ? a->rank - b->rank : a->pid - b->pid;
}

/* Within a kind, the rarest comes first. */
static int compare_groups(const void *left, const void *right)
{
    const stack_group *a = left, *b = right;
    if (a->first->kind == b->first->kind && a->count != b->count)
        return a->count < b->count ? -1 : 1;
    if (a->first->kind == b->first->kind && a->first->rank != b->first->rank)
        return a->first->rank - b->first->rank;
    return compare_stacks(a->first, b->first);
}

static json_t *describe_group(const stack_group *group)
{
    json_t *ranks = json_array(), *pids = json_array();
    int last_rank = -1;
    for (const stack_sample *each = group->first; each < group->first + group->count; each++) {
        if (each->rank != last_rank)
            ranks = json_append(ranks, json_integer(each->rank));
        pids = json_append(pids, json_integer(each->pid));
        last_rank = each->rank;
    }
    return json_pack("{ss so so so}", "kind", kind_names[group->first->kind], "ranks", ranks, "pids", pids, "stack",
                     json_text(group->first->text));
}

json_t *stacks_group(stack_sample *samples, size_t count)
{
    scoped_free stack_group *groups = calloc(count + 1, sizeof *groups);
    if (!groups)
        return NULL;
    sort_items(samples, count, sizeof *samples, compare_samples);
    size_t group_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || compare_stacks(&samples[i - 1], &samples[i]) != 0)
            groups[group_count++].first = &samples[i];
        groups[group_count - 1].count++;
    }
    sort_items(groups, group_count, sizeof *groups, compare_groups);
    json_t *stacks = json_array();
    for (size_t i = 0; i < group_count; i++)
        stacks = json_append(stacks, describe_group(&groups[i]));
    return stacks;
}

static void print_ranks(const json_t *ranks, FILE *out)
{
    id_range ranges[CONFIG_MAX_RANKS];
    range_set set = {.ranges = ranges};
    size_t count = size_min(json_array_size(ranks), CONFIG_MAX_RANKS);
    for (size_t i = 0; i < count; i++)
        range_set_append(&set, (int)json_integer_value(json_array_get(ranks, i)));
    fputs(count == 0 ? "the template" : count == 1 ? "rank " : "ranks ", out);
    range_set_print(&set, out);
}

/* "ranks 0-1,3", "a child (pid 4711) of rank 2", "8 threads of ranks 0-3" */
static void print_heading(const json_t *entry, FILE *out)
{
    const char *kind = json_text_at(entry, "kind");
    const json_t *pids = json_object_get(entry, "pids");
    bool is_child = strcmp(kind, kind_names[STACK_OF_CHILD]) == 0;
    bool is_thread = strcmp(kind, kind_names[STACK_OF_THREAD]) == 0;
    fputs(SAY_PREFIX, out);
    if ((is_child || is_thread) && json_array_size(pids) > 1)
        fprintf(out, "%zu %s of ", json_array_size(pids), is_child ? "children" : "threads");
    else if (is_child)
        fprintf(out, "a child (pid %d) of ", (int)json_integer_value(json_array_get(pids, 0)));
    else if (is_thread)
        fputs("a thread of ", out);
    print_ranks(json_object_get(entry, "ranks"), out);
    fputs(":\n", out);
}

void stacks_print(const json_t *stacks, FILE *out)
{
    if (json_array_size(stacks) == 0)
        fputs(SAY_PREFIX "no rank is running\n", out);
    for (size_t i = 0; i < json_array_size(stacks); i++) {
        const json_t *entry = json_array_get(stacks, i);
        print_heading(entry, out);
        for (const char *line = json_text_at(entry, "stack"), *end; (end = strchr(line, '\n')); line = end + 1) {
            safe_text_print(line, (size_t)(end - line), out);
            fputc('\n', out);
        }
    }
}

void stacks_say(const json_t *stacks)
{
    text_stream out;
    if (!text_stream_open(&out))
        return;
    stacks_print(stacks, out.file);
    scoped_free char *text = text_stream_finish(&out);
    if (text)
        say_verbatim(text);
}
