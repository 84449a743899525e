/* Gathers the tensors that every rank treats alike into groups, and lays out the model's table.
 *
 * Tensors that match the same patterns are of one kind, and no rule list can tell them apart. So a list is resolved
 * only for the kinds that its patterns match, and the cost does not multiply ranks by tensors. */
#include <string.h>

#include "launcher_api/base.h"
#include "layout/patterns.h"

/* The cost of resolving a list twice: once to split the kinds, and once to record the policies. */
enum {
    STEPS_PER_RULE = 10,
    STEPS_PER_MATCHED_KIND = 3,
    STEPS_PER_DECIDED_KIND = 15
};

/* For what the later stages do for each pair of a class and a group. */
enum {
    STEPS_PER_GRANT = 10
};

typedef struct {
    tensor_kinds kinds;
    partition groups; /* of the kinds */

    /* Under the list that was resolved last. */
    uint8_t *policy_of; /* for each kind; RANKRUN_CONFIGURED if no pattern matches it */
    uint32_t *decided;  /* the kinds that a pattern matches */
    size_t decided_count;
    uint8_t other_policy; /* of the remaining kinds */
} grouping;

static rankrun_status make_room(grouping *self, arena *scratch)
{
    self->policy_of = arena_allocate(scratch, self->kinds.count * sizeof *self->policy_of);
    self->decided = arena_allocate(scratch, self->kinds.count * sizeof *self->decided);
    return self->policy_of && self->decided ? partition_create(self->kinds.count, &self->groups) : error_no_memory();
}

/* Gives what rules_resolve() gives a rank for the list's text. Returns the steps that it took. */
static uint64_t resolve_list(grouping *self, const policy_rule *rules, const rule_list *list)
{
    for (size_t i = 0; i < self->decided_count; i++)
        self->policy_of[self->decided[i]] = RANKRUN_CONFIGURED;
    uint8_t *policy_of = self->policy_of;
    const uint32_t *matches = self->kinds.matches.items;
    size_t decided_count = 0, matched_count = 0;
    self->other_policy = RANKRUN_COW;
    for (size_t i = 0; i < list->rule_count; i++) {
        const policy_rule *rule = &rules[list->rules[i]];
        if (rule_is_for_every_tensor(rule)) {
            self->other_policy = (uint8_t)rule->policy;
            break;
        }
        match_span span = self->kinds.spans[self->kinds.span_of[list->rules[i]]];
        matched_count += span.end - span.first;
        for (size_t match = span.first; match < span.end; match++) {
            if (policy_of[matches[match]] == RANKRUN_CONFIGURED) {
                policy_of[matches[match]] = (uint8_t)rule->policy;
                self->decided[decided_count++] = matches[match];
            }
        }
    }
    self->decided_count = decided_count;
    return STEPS_PER_RULE * list->rule_count + STEPS_PER_MATCHED_KIND * matched_count +
           STEPS_PER_DECIDED_KIND * decided_count;
}

static void split_by_policy(grouping *self)
{
    for (int policy = RANKRUN_COW; policy < POLICY_SLOTS; policy++) {
        for (size_t i = 0; policy != self->other_policy && i < self->decided_count; i++) {
            if (self->policy_of[self->decided[i]] == policy)
                partition_mark(&self->groups, self->decided[i]);
        }
        partition_split(&self->groups);
    }
}

static rankrun_status split_kinds(layout_builder *self, grouping *work)
{
    for (size_t list = 0; list < self->plan->rule_list_count; list++) {
        if (!steps_spend(&self->steps_left,
                         resolve_list(work, self->plan->settings->rules, &self->plan->rule_lists[list])))
            return steps_refuse(self->found, NO_ORIGIN);
        split_by_policy(work);
        if (work->groups.part_count > TABLE_MAX_GROUPS) {
            faults_add(self->found, NO_ORIGIN,
                       "too many groups: the ranks' policies tell over %d kinds of tensor apart; give more ranks "
                       "the same rules",
                       TABLE_MAX_GROUPS);
            return RANKRUN_E_INVALID;
        }
    }
    partition_finish(&work->groups);
    return RANKRUN_OK;
}

static rankrun_status record_policies(layout_builder *self, grouping *work)
{
    layout *result = self->layout;
    result->group_count = work->groups.part_count;
    if (!steps_spend(&self->steps_left, STEPS_PER_GRANT * result->plan->class_count * result->group_count))
        return steps_refuse(self->found, NO_ORIGIN);
    result->policies = arena_allocate(&result->arena, result->plan->rule_list_count * result->group_count);
    if (!result->policies)
        return error_no_memory();
    for (size_t list = 0; list < result->plan->rule_list_count; list++) {
        resolve_list(work, result->plan->settings->rules, &self->plan->rule_lists[list]);
        uint8_t *row = memset(result->policies + list * result->group_count, work->other_policy, result->group_count);
        for (size_t i = 0; i < work->decided_count; i++)
            row[work->groups.part_of[work->decided[i]]] = work->policy_of[work->decided[i]];
    }
    return RANKRUN_OK;
}

static rankrun_status build_table(layout_builder *self, const grouping *work)
{
    const checkpoint *model = self->model;
    uint32_t *group_of = arena_allocate(&self->scratch, model->tensor_count * sizeof *group_of);
    if (!group_of)
        return error_no_memory();
    for (size_t i = 0; i < model->tensor_count; i++)
        group_of[i] = work->groups.part_of[work->kinds.kind_of[i]];
    return table_build(model->tensors, model->tensor_count, group_of, self->layout->group_count, &self->layout->table);
}

rankrun_status groups_lay_out(layout_builder *self)
{
    grouping work = {0};
    rankrun_status status = patterns_find_kinds(self, &work.kinds);
    if (status == RANKRUN_OK)
        status = make_room(&work, &self->scratch);
    if (status == RANKRUN_OK)
        status = split_kinds(self, &work);
    if (status == RANKRUN_OK)
        status = record_policies(self, &work);
    if (status == RANKRUN_OK)
        status = build_table(self, &work);
    array_free(&work.kinds.matches);
    partition_free(&work.groups);
    return status;
}
