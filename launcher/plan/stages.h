/* The stages of plan_make(), in order, and what they share.
 *
 * A stage adds what is wrong to the faults and goes on, so that one run reports all. It returns RANKRUN_E_INVALID only
 * if later stages would have nothing to work with. */
#pragma once

#include "plan/partition.h"
#include "plan/plan.h"

typedef struct {
    plan *plan;
    const checkpoint *model;
    const machine *host;
    faults *found;
    bool has_faults;

    int *ordinal_of;        /* for each local rank */
    uint32_t *rule_list_of; /* for each local rank */
    uint64_t *list_offsets; /* of each rule list, in the plan's `rules` */
    bool gpus_are_sound;    /* each rank's ordinal is a GPU of the machine */
} planner;

/* The list of faults drops repeats, so its count does not tell whether planning met one. */
#define planner_refuse(self, ...) ((self)->has_faults = true, faults_add((self)->found, __VA_ARGS__))

/* For one group on one GPU: the segment that each kind of holder attaches. */
struct plan_gpu_sources {
    int live;
    int readonly;
    int clone;
};

/* The job's size, and each rank's device and binding. */
rankrun_status ranks_plan(planner *self);

/* Each rank's rule list. */
rankrun_status rule_lists_plan(planner *self);

rankrun_status classes_plan(planner *self);

/* The table, and the policy of each group under each rule list. */
rankrun_status groups_plan(planner *self);

rankrun_status segments_plan(planner *self);
void budget_plan(planner *self);

/* For groups_plan(): splits the tensors until no pattern tells two in one part apart. */
void patterns_split_tensors(planner *self, partition *tensors);

/* A selector names this many runs of local ranks. Runs on other nodes are empty: their `first` is above `last`. */
size_t selector_run_count(const rank_selector *selector);
rank_range selector_run(const plan *job, const rank_selector *selector, size_t index);

/* The quoted name of a group's first tensor. */
phrase group_first_name(const plan *job, size_t group);
