/* Writes each rank's rule list, once for all the ranks that have the same one. */
#include <stdlib.h>
#include <string.h>

#include "launcher_api/base.h"
#include "plan/stages.h"

enum {
    STEPS_PER_NAMED_RANK = 8,
    STEPS_PER_LISTED_RULE = 15
};

/* The rule list of a group of ranks, as it is written. A first pass only measures it, and a second fills it in. */
typedef struct {
    char *text; /* NULL while it is only measured */
    uint32_t *rules;
    size_t rule_count;
    size_t size_bytes;
    bool is_complete; /* it has a rule for every tensor, so weaker ones cannot matter */
    size_t rank_group;
} draft;

/* Rules that name the same ranks tend to be neighbours. This finds the first of those that end before `end`. */
static size_t same_ranks_start(const policy_rule *rules, size_t end)
{
    const rank_selector *ranks = &rules[end - 1].ranks;
    size_t start = end - 1;
    while (start > 0 && rules[start - 1].ranks.local == ranks->local &&
           range_set_compare(&rules[start - 1].ranks.set, &ranks->set) == 0)
        start--;
    return start;
}

static rankrun_status split_ranks(planner *self, partition *rank_groups)
{
    const plan *planned = self->plan;
    const policy_rule *rules = planned->settings->rules;
    for (size_t end = planned->settings->rule_count; end > 0; end = same_ranks_start(rules, end)) {
        const rank_selector *ranks = &rules[end - 1].ranks;
        for (size_t index = 0; index < selector_run_count(ranks); index++) {
            id_range run = selector_run(planned, ranks, index);
            for (int rank = run.first; rank <= run.last; rank++)
                partition_mark(rank_groups, (size_t)rank);
        }
        if (!steps_spend(&self->steps_left, STEPS_PER_NAMED_RANK * rank_groups->marked_count))
            return steps_refuse(self->found, ranks->origin);
        partition_split(rank_groups);
    }
    partition_finish(rank_groups);
    return RANKRUN_OK;
}

static void draft_append(draft *self, const policy_rule *rules, size_t start, size_t end)
{
    for (; end > start && !self->is_complete; end--) {
        const policy_rule *rule = &rules[end - 1];
        const char *pattern = rule->pattern ? rule->pattern : "*";
        size_t pattern_bytes = strlen(pattern) + 1;
        if (self->text) {
            self->text[self->size_bytes] = (char)rule->policy;
            memcpy(self->text + self->size_bytes + 1, pattern, pattern_bytes);
            self->rules[self->rule_count] = (uint32_t)(end - 1);
        }
        self->size_bytes += 1 + pattern_bytes;
        self->rule_count++;
        self->is_complete = rule_is_for_every_tensor(rule);
    }
}

/* What draft_append() does to a draft that is only measured, given the measure of those rules alone. */
static void draft_grow(draft *self, const draft *added)
{
    if (self->is_complete)
        return;
    self->size_bytes += added->size_bytes;
    self->rule_count += added->rule_count;
    self->is_complete = added->is_complete;
}

static void write_drafts(const plan *planned, const partition *rank_groups, draft *drafts)
{
    const policy_rule *rules = planned->settings->rules;
    for (size_t end = planned->settings->rule_count; end > 0;) {
        size_t start = same_ranks_start(rules, end);
        const rank_selector *ranks = &rules[start].ranks;
        draft measure = {0};
        draft_append(&measure, rules, start, end);
        for (size_t index = 0; index < selector_run_count(ranks); index++) {
            id_range run = selector_run(planned, ranks, index);
            for (int rank = run.first; rank <= run.last; rank++) {
                uint32_t rank_group = rank_groups->part_of[rank];
                if (rank_groups->first_item[rank_group] != (uint32_t)rank)
                    continue;
                if (drafts[rank_group].text)
                    draft_append(&drafts[rank_group], rules, start, end);
                else
                    draft_grow(&drafts[rank_group], &measure);
            }
        }
        end = start;
    }
}

/* Fills in the drafts. Their texts lie in one block, whose zeros end each list. */
static rankrun_status make_drafts(planner *self, const partition *rank_groups, draft *drafts)
{
    write_drafts(self->plan, rank_groups, drafts);
    size_t total_bytes = 0, total_count = 0;
    for (size_t i = 0; i < rank_groups->part_count; i++) {
        total_bytes += drafts[i].size_bytes + 1;
        total_count += drafts[i].rule_count;
    }
    if (total_bytes > PLAN_MAX_RULES_BYTES) {
        faults_add(self->found, NO_ORIGIN,
                   "too many rules: those of %zu kinds of rank take %s, and the limit is %s; use wider patterns, "
                   "or give more ranks the same rules",
                   rank_groups->part_count, text_bytes(total_bytes).text, text_bytes(PLAN_MAX_RULES_BYTES).text);
        return RANKRUN_E_INVALID;
    }
    if (!steps_spend(&self->steps_left, STEPS_PER_LISTED_RULE * total_count))
        return steps_refuse(self->found, NO_ORIGIN);
    char *next = arena_allocate(&self->scratch, total_bytes);
    uint32_t *next_rule = arena_allocate(&self->plan->arena, total_count * sizeof *next_rule);
    if (!next || !next_rule)
        return error_no_memory();
    for (size_t i = 0; i < rank_groups->part_count; i++) {
        draft measure = drafts[i];
        drafts[i] = (draft){.text = next, .rules = next_rule, .rank_group = i};
        next += measure.size_bytes + 1;
        next_rule += measure.rule_count;
    }
    write_drafts(self->plan, rank_groups, drafts);
    return RANKRUN_OK;
}

static int compare_drafts(const void *left, const void *right)
{
    const draft *a = left, *b = right;
    if (a->size_bytes != b->size_bytes)
        return a->size_bytes < b->size_bytes ? -1 : 1;
    return memcmp(a->text, b->text, a->size_bytes);
}

static bool repeats_previous(const draft *sorted, size_t index)
{
    return index > 0 && compare_drafts(&sorted[index - 1], &sorted[index]) == 0;
}

static rankrun_status keep_distinct(planner *self, const partition *rank_groups, draft *drafts)
{
    plan *planned = self->plan;
    qsort(drafts, rank_groups->part_count, sizeof *drafts, compare_drafts);
    for (size_t i = 0; i < rank_groups->part_count; i++)
        planned->rules_bytes += repeats_previous(drafts, i) ? 0 : drafts[i].size_bytes + 1;
    planned->rules = arena_allocate(&planned->arena, planned->rules_bytes);
    planned->rule_lists = arena_allocate(&planned->arena, rank_groups->item_count * sizeof *planned->rule_lists);
    self->rule_list_of = arena_allocate(&self->scratch, rank_groups->item_count * sizeof *self->rule_list_of);
    if (!planned->rules || !planned->rule_lists || !self->rule_list_of)
        return error_no_memory();

    char *next = planned->rules;
    for (size_t i = 0; i < rank_groups->part_count; i++) {
        if (!repeats_previous(drafts, i)) {
            planned->rule_lists[planned->rule_list_count++] =
                (rule_list){drafts[i].rules, drafts[i].rule_count, (uint64_t)(next - planned->rules)};
            next = mempcpy(next, drafts[i].text, drafts[i].size_bytes + 1);
        }
        self->rule_list_of[rank_groups->first_item[drafts[i].rank_group]] = (uint32_t)planned->rule_list_count - 1;
    }
    for (size_t rank = 0; rank < rank_groups->item_count; rank++)
        self->rule_list_of[rank] = self->rule_list_of[rank_groups->first_item[rank_groups->part_of[rank]]];
    return RANKRUN_OK;
}

rankrun_status rule_lists_plan(planner *self)
{
    partition rank_groups;
    rankrun_status status = partition_create((size_t)self->plan->local_size, &rank_groups);
    if (status != RANKRUN_OK)
        return status;
    status = split_ranks(self, &rank_groups);

    draft *drafts = arena_allocate(&self->scratch, rank_groups.part_count * sizeof *drafts);
    if (status == RANKRUN_OK)
        status = drafts ? make_drafts(self, &rank_groups, drafts) : error_no_memory();
    if (status == RANKRUN_OK)
        status = keep_distinct(self, &rank_groups, drafts);
    partition_free(&rank_groups);
    return status;
}
