/* Gathers the tensors that every rank treats alike into groups, and lays out the model's table.
 *
 * Tensors that match the same patterns are of one kind, and no rule list can tell them apart. So the lists are
 * resolved against a sample with one tensor of each kind, and the cost does not multiply ranks by tensors. */
#include <stdlib.h>

#include "base/rules.h"
#include "plan/stages.h"

#define NOT_SAMPLED UINT32_MAX

typedef struct {
    partition kinds;     /* of the model's tensors. Only an owner's kind means anything */
    uint32_t *sample_of; /* for each kind: its owner's index in the sample, or NOT_SAMPLED */
    tensor_info *sample; /* one owner of each kind, with all of its names */
    size_t sample_count;
    uint8_t *resolved; /* the sample's policies under one rule list */
    partition groups;  /* of the sample */
} grouping;

static void grouping_free(grouping *self)
{
    partition_free(&self->kinds);
    partition_free(&self->groups);
    free(self->sample_of);
    free(self->sample);
    free(self->resolved);
}

/* Sets chosen[kind] to the first owner of that kind, and counts the names that those owners have. */
static size_t choose_owners(const checkpoint *model, const partition *kinds, uint32_t *chosen)
{
    for (size_t kind = 0; kind < kinds->part_count; kind++)
        chosen[kind] = NOT_SAMPLED;
    size_t name_count = 0;
    for (size_t i = 0; i < model->tensor_count; i++) {
        uint32_t owner = model->tensors[i].owner, kind = kinds->part_of[owner];
        if (chosen[kind] == NOT_SAMPLED)
            chosen[kind] = owner;
        name_count += chosen[kind] == owner;
    }
    return name_count;
}

static void copy_sample(grouping *self, const checkpoint *model, const uint32_t *chosen)
{
    for (size_t i = 0; i < model->tensor_count; i++) {
        uint32_t owner = model->tensors[i].owner, kind = self->kinds.part_of[owner];
        if (chosen[kind] == i)
            self->sample_of[kind] = (uint32_t)self->sample_count;
        if (chosen[kind] == owner)
            self->sample[self->sample_count++] = model->tensors[i];
    }
    for (size_t i = 0; i < self->sample_count; i++)
        self->sample[i].owner = self->sample_of[self->kinds.part_of[self->sample[i].owner]];
}

static rankrun_status take_sample(grouping *self, const checkpoint *model)
{
    uint32_t *chosen = calloc(self->kinds.part_count + 1, sizeof *chosen);
    if (!chosen)
        return error_no_memory();
    size_t name_count = choose_owners(model, &self->kinds, chosen);
    self->sample_of = calloc(self->kinds.part_count + 1, sizeof *self->sample_of);
    self->sample = calloc(name_count + 1, sizeof *self->sample);
    self->resolved = calloc(name_count + 1, sizeof *self->resolved);
    bool has_room = self->sample_of && self->sample && self->resolved;
    if (has_room)
        copy_sample(self, model, chosen);
    free(chosen);
    if (!has_room)
        return error_no_memory();
    return partition_create(name_count, &self->groups);
}

static void resolve_sample(const planner *self, grouping *work, size_t rule_list)
{
    rules_resolve(self->plan->rules + self->list_offsets[rule_list], work->sample, work->sample_count, work->resolved);
}

static rankrun_status split_sample(planner *self, grouping *work)
{
    for (size_t list = 0; list < self->plan->rule_list_count; list++) {
        resolve_sample(self, work, list);
        /* What the other three leave is cow. */
        for (int policy = RANKRUN_CLONE; policy < PLAN_POLICY_SLOTS; policy++) {
            for (size_t i = 0; i < work->sample_count; i++) {
                if (work->resolved[i] == policy)
                    partition_mark(&work->groups, i);
            }
            partition_split(&work->groups);
        }
        if (work->groups.part_count > TABLE_MAX_GROUPS) {
            planner_refuse(self, NO_ORIGIN,
                           "too many groups: the ranks' policies tell over %d kinds of tensor apart; give more ranks "
                           "the same rules",
                           TABLE_MAX_GROUPS);
            return RANKRUN_E_INVALID;
        }
    }
    partition_finish(&work->groups);
    return RANKRUN_OK;
}

static rankrun_status record_policies(planner *self, grouping *work)
{
    plan *job = self->plan;
    job->group_count = work->groups.part_count;
    job->policies = malloc(job->rule_list_count * job->group_count + 1);
    if (!job->policies)
        return error_no_memory();
    for (size_t list = 0; list < job->rule_list_count; list++) {
        resolve_sample(self, work, list);
        for (size_t group = 0; group < job->group_count; group++)
            job->policies[list * job->group_count + group] = work->resolved[work->groups.first_item[group]];
    }
    return RANKRUN_OK;
}

static rankrun_status build_table(planner *self, const grouping *work)
{
    const checkpoint *model = self->model;
    uint32_t *group_of = calloc(model->tensor_count + 1, sizeof *group_of);
    if (!group_of)
        return error_no_memory();
    for (size_t i = 0; i < model->tensor_count; i++)
        group_of[i] = work->groups.part_of[work->sample_of[work->kinds.part_of[model->tensors[i].owner]]];
    rankrun_status status =
        table_build(model->tensors, model->tensor_count, group_of, self->plan->group_count, &self->plan->table);
    free(group_of);
    return status;
}

rankrun_status groups_plan(planner *self)
{
    grouping work = {0};
    rankrun_status status = partition_create(self->model->tensor_count, &work.kinds);
    if (status == RANKRUN_OK) {
        patterns_split_tensors(self, &work.kinds);
        status = take_sample(&work, self->model);
    }
    if (status == RANKRUN_OK)
        status = split_sample(self, &work);
    if (status == RANKRUN_OK)
        status = record_policies(self, &work);
    if (status == RANKRUN_OK)
        status = build_table(self, &work);
    grouping_free(&work);
    return status;
}

phrase group_first_name(const plan *job, size_t group)
{
    size_t index = 0;
    while (job->table.entries[index].group != group)
        index++;
    return text_quote(table_tensor(&job->table, index).name);
}
