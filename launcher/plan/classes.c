/* Gathers the ranks that have the same rule list and the same device into classes. */
#include "launcher_api/base.h"
#include "plan/stages.h"

static plan_class class_from(const planner *self, int local_rank)
{
    uint32_t list = self->rule_list_of[local_rank];
    int ordinal = self->ordinal_of[local_rank];
    return (plan_class){
        .rules_offset_bytes = self->plan->rule_lists[list].offset_bytes,
        .device = ordinal == RANKRUN_CPU ? (device_id){{0}} : self->host->gpus.gpus[ordinal].device,
        .ordinal = ordinal,
        .first_local_rank = local_rank,
        .rule_list = list,
    };
}

rankrun_status classes_plan(planner *self)
{
    plan *planned = self->plan;
    size_t rank_count = (size_t)planned->local_size;
    uint32_t device_count = 1 + (uint32_t)planned->gpu_count;
    planned->class_of = arena_allocate(&planned->arena, rank_count * sizeof *planned->class_of);
    if (!planned->class_of)
        return error_no_memory();
    for (size_t rank = 0; rank < rank_count; rank++)
        planned->class_of[rank] =
            self->rule_list_of[rank] * device_count + (uint32_t)(self->ordinal_of[rank] - RANKRUN_CPU);
    rankrun_status status =
        partition_by_key(planned->class_of, rank_count, planned->rule_list_count * device_count, &planned->class_count);
    if (status != RANKRUN_OK)
        return status;

    planned->classes = arena_allocate(&planned->arena, planned->class_count * sizeof *planned->classes);
    if (!planned->classes)
        return error_no_memory();
    for (int rank = 0; rank < planned->local_size; rank++) {
        plan_class *own = &planned->classes[planned->class_of[rank]];
        if (own->rank_count == 0)
            *own = class_from(self, rank);
        own->rank_count++;
    }
    return RANKRUN_OK;
}
