/* Runs the stages of planning. */
#include "plan/plan.h"

#include "plan/launch.h"
#include "plan/stages.h"

rankrun_status plan_make(const config *settings, const machine *host, const cluster *place, plan *result, faults *found)
{
    *result = (plan){.settings = settings, .place = place};
    planner self = {.plan = result, .host = host, .found = found, .steps_left = STEPS_MAX};
    launch_check(settings, found);
    rankrun_status status = ranks_plan(&self);
    if (status == RANKRUN_OK)
        status = rule_lists_plan(&self);
    if (status == RANKRUN_OK)
        status = classes_plan(&self);
    result->steps_spent = (uint64_t)(STEPS_MAX - self.steps_left);
    arena_free(&self.scratch);
    return status;
}

void plan_free(plan *self)
{
    arena_free(&self->arena);
    *self = (plan){0};
}
