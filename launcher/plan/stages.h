/* The stages of plan_make(), in order. Each reports faults as it does. */
#pragma once

#include "plan/plan.h"
#include "plan/steps.h"

typedef struct {
    plan *plan;
    const machine *host;
    faults *found;
    int64_t steps_left;
    arena scratch;          /* for what the finished plan does not need */
    int *ordinal_of;        /* for each local rank */
    uint32_t *rule_list_of; /* for each local rank */
} planner;

/* The job's size, and each rank's device and binding. */
rankrun_status ranks_plan(planner *self);

/* Each rank's rule list. */
rankrun_status rule_lists_plan(planner *self);

rankrun_status classes_plan(planner *self);

/* A selector names this many runs of local ranks. Runs on other nodes are empty: their `first` is above `last`. */
size_t selector_run_count(const rank_selector *selector);
id_range selector_run(const plan *planned, const rank_selector *selector, size_t index);
