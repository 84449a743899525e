/* Matches each distinct pattern against the model once, and sorts the tensors into kinds by what they match. */
#include <string.h>

#include "launcher_api/tensors.h"
#include "layout/matcher.h"
#include "layout/name_filter.h"
#include "layout/patterns.h"

enum {
    STEPS_PER_PATTERN = 500,
    STEPS_PER_MATCH = 40,
    STEPS_PER_FAULT = 1500,
    SCANS_BEFORE_FILTER = 2 /* of the whole model: building the filter costs about as much */
};

typedef struct {
    layout_builder *builder;
    tensor_kinds *result; /* until the kinds are known, its matches are the tensors' owners */
    partition owners;
    name_filter filter;
    size_t scanned_count;
} search;

static rankrun_status add_match(search *self, size_t tensor)
{
    uint32_t *added = array_extend(&self->result->matches, 1, sizeof *added);
    if (!added)
        return error_no_memory();
    *added = self->builder->model->tensors[tensor].owner;
    partition_mark(&self->owners, *added);
    steps_spend(&self->builder->steps_left, STEPS_PER_MATCH);
    return RANKRUN_OK;
}

static rankrun_status scan_names(search *self, const char *pattern, size_t first, size_t end)
{
    const checkpoint *model = self->builder->model;
    int64_t *steps_left = &self->builder->steps_left;
    rankrun_status status = RANKRUN_OK;
    self->scanned_count += end - first;
    if (!self->filter.rows && self->scanned_count > SCANS_BEFORE_FILTER * model->tensor_count)
        status = name_filter_build(model->tensors, model->tensor_count, &self->filter);
    name_query query = name_filter_query(&self->filter, pattern);
    matcher wanted;
    matcher_init(&wanted, pattern);
    for (size_t block = first / FILTER_BLOCK_NAMES;
         block * FILTER_BLOCK_NAMES < end && steps_spend(steps_left, 1 + query.row_count); block++) {
        for (uint64_t left = name_query_block(&query, block); left && status == RANKRUN_OK; left &= left - 1) {
            size_t i = block * FILTER_BLOCK_NAMES + (size_t)__builtin_ctzll(left);
            if (i >= first && i < end && matcher_matches(&wanted, model->tensors[i].name, steps_left))
                status = add_match(self, i);
        }
    }
    return status;
}

static rankrun_status find_matches(search *self, const char *pattern)
{
    const checkpoint *model = self->builder->model;
    name_range candidates = rules_candidates(pattern, model->tensors, model->tensor_count);
    steps_spend(&self->builder->steps_left, STEPS_PER_PATTERN);
    if (!candidates.all_match)
        return scan_names(self, pattern, candidates.first, candidates.end);
    rankrun_status status = RANKRUN_OK;
    for (size_t i = candidates.first; i < candidates.end && status == RANKRUN_OK; i++)
        status = add_match(self, i);
    return status;
}

static int compare_patterns(const void *left, const void *right)
{
    const policy_rule *a = *(const policy_rule *const *)left, *b = *(const policy_rule *const *)right;
    int order = strcmp(a->pattern, b->pattern);
    return order != 0 ? order : (a > b) - (a < b);
}

/* Gives each rule the entry of `spans` that is its pattern's: that of the first rule with the same pattern. */
static rankrun_status share_spans(const config *settings, tensor_kinds *result, arena *scratch)
{
    const policy_rule **sorted = arena_allocate(scratch, settings->rule_count * sizeof(const policy_rule *));
    result->spans = arena_allocate(scratch, settings->rule_count * sizeof *result->spans);
    result->span_of = arena_allocate(scratch, settings->rule_count * sizeof *result->span_of);
    if (!sorted || !result->spans || !result->span_of)
        return error_no_memory();
    size_t count = 0;
    for (size_t i = 0; i < settings->rule_count; i++) {
        if (settings->rules[i].pattern)
            sorted[count++] = &settings->rules[i];
    }
    sort_items(sorted, count, sizeof(const policy_rule *), compare_patterns);
    for (size_t i = 0, first = 0; i < count; i++) {
        if (strcmp(sorted[i]->pattern, sorted[first]->pattern) != 0)
            first = i;
        result->span_of[sorted[i] - settings->rules] = (uint32_t)(sorted[first] - settings->rules);
    }
    return RANKRUN_OK;
}

static rankrun_status match_rules(search *self)
{
    const config *settings = self->builder->plan->settings;
    layout *laid = self->builder->layout;
    bool *has_match = laid->rule_has_match = arena_allocate(&laid->arena, settings->rule_count * sizeof *has_match);
    if (!has_match)
        return error_no_memory();
    for (size_t i = 0; i < settings->rule_count; i++) {
        const policy_rule *rule = &settings->rules[i];
        if (!rule->pattern)
            continue;
        match_span *span = &self->result->spans[self->result->span_of[i]];
        if (self->result->span_of[i] == i) {
            span->first = self->result->matches.count;
            rankrun_status status = find_matches(self, rule->pattern);
            if (status != RANKRUN_OK)
                return status;
            span->end = self->result->matches.count;
            partition_split(&self->owners);
        }
        has_match[i] = span->first < span->end;
        if (!has_match[i] && !rule->may_match_nothing && steps_spend(&self->builder->steps_left, STEPS_PER_FAULT))
            suggestions_refuse_pattern(self->builder, rule);
        if (self->builder->steps_left < 0)
            return steps_refuse(self->builder->found, rule->origin);
    }
    return RANKRUN_OK;
}

/* A tied name is of the kind of the tensor that owns its memory. */
static rankrun_status number_kinds(search *self)
{
    const checkpoint *model = self->builder->model;
    tensor_kinds *result = self->result;
    result->kind_of = arena_allocate(&self->builder->scratch, model->tensor_count * sizeof *result->kind_of);
    if (!result->kind_of)
        return error_no_memory();
    for (size_t i = 0; i < model->tensor_count; i++)
        result->kind_of[i] = self->owners.part_of[model->tensors[i].owner];
    return partition_by_key(result->kind_of, model->tensor_count, self->owners.part_count, &result->count);
}

/* Replaces the owners in each span with their kinds, each once. */
static rankrun_status reduce_matches(tensor_kinds *self, size_t span_count, arena *scratch)
{
    const match_span **last_seen_in = arena_allocate(scratch, self->count * sizeof(const match_span *));
    if (!last_seen_in)
        return error_no_memory();
    uint32_t *matches = self->matches.items;
    for (match_span *span = self->spans; span < self->spans + span_count; span++) {
        size_t kept_end = span->first;
        for (size_t i = span->first; i < span->end; i++) {
            uint32_t kind = self->kind_of[matches[i]];
            if (last_seen_in[kind] != span)
                matches[kept_end++] = kind;
            last_seen_in[kind] = span;
        }
        span->end = kept_end;
    }
    return RANKRUN_OK;
}

rankrun_status patterns_find_kinds(layout_builder *self, tensor_kinds *result)
{
    *result = (tensor_kinds){0};
    search work = {.builder = self, .result = result};
    rankrun_status status = partition_create(self->model->tensor_count, &work.owners);
    if (status == RANKRUN_OK)
        status = share_spans(self->plan->settings, result, &self->scratch);
    if (status == RANKRUN_OK)
        status = match_rules(&work);
    name_filter_free(&work.filter);
    if (status == RANKRUN_OK)
        status = number_kinds(&work);
    partition_free(&work.owners);
    return status == RANKRUN_OK ? reduce_matches(result, self->plan->settings->rule_count, &self->scratch) : status;
}
