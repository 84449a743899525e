/* Gathers the ranks that have the same rule list and the same device into classes. */
#include <stdlib.h>

#include "base/size.h"
#include "plan/stages.h"

static uint32_t add_class(planner *self, int local_rank)
{
    plan *planned = self->plan;
    plan_class *added = &planned->classes[planned->class_count];
    added->first_local_rank = local_rank;
    added->rule_list = self->rule_list_of[local_rank];
    added->rules_offset_bytes = planned->rule_lists[added->rule_list].offset_bytes;
    added->ordinal = self->ordinal_of[local_rank];
    if (added->ordinal != RANKRUN_CPU)
        added->device = self->host->gpus.gpus[added->ordinal].device;
    return (uint32_t)planned->class_count++;
}

rankrun_status classes_plan(planner *self)
{
    plan *planned = self->plan;
    size_t rank_count = (size_t)planned->local_size, device_count = 1 + (size_t)planned->gpu_count;
    size_t pair_count = planned->rule_list_count * device_count;
    planned->class_of = calloc(rank_count, sizeof *planned->class_of);
    planned->classes = calloc(size_min(rank_count, pair_count), sizeof *planned->classes);
    /* For each pair of a rule list and a device: 1 + its class, or 0 while it has none. */
    uint32_t *known = planned->class_of && planned->classes ? calloc(pair_count, sizeof *known) : NULL;
    if (!known)
        return error_no_memory();

    for (int rank = 0; rank < planned->local_size; rank++) {
        size_t pair = self->rule_list_of[rank] * device_count + (size_t)(self->ordinal_of[rank] - RANKRUN_CPU);
        if (known[pair] == 0)
            known[pair] = 1 + add_class(self, rank);
        planned->class_of[rank] = known[pair] - 1;
        planned->classes[known[pair] - 1].rank_count++;
    }
    free(known);
    return RANKRUN_OK;
}
