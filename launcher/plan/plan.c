/* Runs the stages of planning, and answers questions about the result. */
#include "plan/plan.h"

#include <stdlib.h>

#include "plan/launch.h"
#include "plan/stages.h"

rankrun_status planner_refuse_effort(planner *self, origin where)
{
    planner_refuse(
        self, where,
        "the rules take too long to apply to the ranks and the tensors; use fewer rules, and simpler patterns "
        "that start as the tensors' names do");
    return RANKRUN_E_INVALID;
}

static rankrun_status plan_ranks(planner *self)
{
    rankrun_status status = ranks_plan(self);
    if (status == RANKRUN_OK)
        status = rule_lists_plan(self);
    return status == RANKRUN_OK ? classes_plan(self) : status;
}

static rankrun_status plan_model(planner *self)
{
    rankrun_status status = groups_plan(self);
    return status == RANKRUN_OK ? segments_plan(self) : status;
}

rankrun_status plan_make(const config *settings, const checkpoint *model, const machine *host, const cluster *place,
                         plan *result, faults *found)
{
    *result = (plan){
        .settings = settings,
        .place = place,
        .has_model = model != NULL,
        .snapshot_segment = PLAN_NO_SEGMENT,
        .live_segment = PLAN_NO_SEGMENT,
    };
    size_t earlier_faults = found->count;
    planner self = {.plan = result,
                    .model = model,
                    .host = host,
                    .found = found,
                    .steps_left =
                        (int64_t)size_max(PLAN_MAX_STEPS, model ? PLAN_MAX_STEPS_PER_TENSOR * model->tensor_count : 0),
                    .suggestion_steps_left = PLAN_MAX_SUGGESTION_STEPS};
    launch_check(settings, found);
    rankrun_status status = plan_ranks(&self);
    if (status == RANKRUN_OK && model)
        status = plan_model(&self);
    if (status == RANKRUN_OK)
        budget_plan(&self);
    free(self.ordinal_of);
    free(self.rule_list_of);
    free(self.lists);
    free(self.listed_rules);

    bool is_refused = self.has_faults || found->count > earlier_faults;
    if (status == RANKRUN_E_INVALID || (status == RANKRUN_OK && is_refused))
        return error_set(RANKRUN_E_INVALID, "%s", found->messages[earlier_faults < FAULTS_KEPT ? earlier_faults : 0]);
    return status;
}

void plan_free(plan *self)
{
    for (size_t i = 0; i < self->segment_count; i++)
        free(self->segments[i].members);
    free(self->segments);
    free(self->class_of);
    free(self->bindings);
    free(self->classes);
    free(self->rules);
    free(self->groups);
    free(self->policies);
    free(self->gpu_sources);
    table_free(&self->table);
    *self = (plan){0};
}

plan_grant plan_grant_of(const plan *self, const plan_class *holder, size_t group)
{
    const plan_group *held = &self->groups[group];
    rankrun_policy policy = plan_policy(self, holder, group);
    if (!held->in_snapshot && !held->in_live)
        return (plan_grant){policy, PLAN_NO_SEGMENT, 0};
    if (holder->ordinal == RANKRUN_CPU && policy == RANKRUN_SHARED)
        return (plan_grant){policy, self->live_segment, held->live_offset_bytes};
    if (holder->ordinal == RANKRUN_CPU)
        return (plan_grant){policy, self->snapshot_segment, held->snapshot_offset_bytes};

    struct plan_gpu_sources sources = self->gpu_sources[group * (size_t)self->gpu_count + (size_t)holder->ordinal];
    if (policy == RANKRUN_SHARED)
        return (plan_grant){policy, sources.live, 0};
    return (plan_grant){policy, policy == RANKRUN_READONLY ? sources.readonly : sources.clone, 0};
}
