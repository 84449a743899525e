/* Runs the stages of laying a bundle out. */
#include "layout/layout.h"

#include "layout/stages.h"

enum {
    STEPS_PER_TENSOR = 4000, /* a very large model may take about as long as its headers took to read */
    SUGGESTION_STEPS = 300000000
};

rankrun_status layout_make(const plan *planned, const checkpoint *model, const machine *host, layout *result,
                           faults *found)
{
    *result = (layout){
        .plan = planned,
        .has_model = model != NULL,
        .snapshot_segment = LAYOUT_NO_SEGMENT,
        .live_segment = LAYOUT_NO_SEGMENT,
        .files_segment = LAYOUT_NO_SEGMENT,
    };
    uint64_t most_steps = size_max(STEPS_MAX, model ? STEPS_PER_TENSOR * model->tensor_count : 0);
    layout_builder self = {
        .layout = result,
        .plan = planned,
        .model = model,
        .host = host,
        .found = found,
        .steps_left = (int64_t)(most_steps - planned->steps_spent),
        .suggestion_steps_left = SUGGESTION_STEPS,
    };
    rankrun_status status = model ? groups_lay_out(&self) : RANKRUN_OK;
    if (status == RANKRUN_OK && model)
        status = segments_lay_out(&self);
    arena_free(&self.scratch);
    return status == RANKRUN_OK ? budget_check(&self) : status;
}

void layout_free(layout *self)
{
    arena_free(&self->arena);
    table_free(&self->table);
    *self = (layout){0};
}
