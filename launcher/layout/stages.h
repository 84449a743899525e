/* The stages of layout_make(), in order. Each reports faults as it does. */
#pragma once

#include "layout/layout.h"
#include "plan/steps.h"

typedef struct {
    layout *layout;
    const plan *plan;
    const checkpoint *model;
    const machine *host;
    faults *found;
    int64_t steps_left;
    int64_t suggestion_steps_left;
    arena scratch;                /* for what the finished layout does not need */
    layout_member *spare_members; /* room for the members of the segments that are yet to be added */
} layout_builder;

/* The table, and the policy of each group under each rule list. */
rankrun_status groups_lay_out(layout_builder *self);

rankrun_status segments_lay_out(layout_builder *self);

/* Adds up the memory that the layout takes, and checks that it fits. */
rankrun_status budget_check(layout_builder *self);
