/* The stages of plan_make(), in order, and what they share.
 *
 * A stage adds what is wrong to the faults and goes on, so that one run reports all. It returns RANKRUN_E_INVALID only
 * if later stages would have nothing to work with. */
#pragma once

#include <string.h>

#include "base/arena.h"
#include "base/array.h"
#include "plan/partition.h"
#include "plan/plan.h"

/* The rules of some ranks, strongest first. */
typedef struct {
    uint64_t offset_bytes; /* of their text, in the plan's `rules` */
    const uint32_t *rules; /* indexes into the config's */
    size_t rule_count;
} rule_list;

typedef struct {
    plan *plan;
    const checkpoint *model;
    const machine *host;
    faults *found;
    bool has_faults;
    int64_t steps_left; /* for the work that multiplies rules by ranks or by tensors; see matcher.h */
    int64_t suggestion_steps_left;

    int *ordinal_of;        /* for each local rank */
    uint32_t *rule_list_of; /* for each local rank */
    rule_list *lists;
    uint32_t *listed_rules; /* what the lists point into */
    bool gpus_are_sound;    /* each rank's ordinal is a GPU of the machine */
} planner;

/* The list of faults drops repeats, so its count does not tell whether planning met one. */
#define planner_refuse(self, ...) ((self)->has_faults = true, faults_add((self)->found, __VA_ARGS__))

/* For when `steps_left` has run out. Returns RANKRUN_E_INVALID. */
rankrun_status planner_refuse_effort(planner *self, origin where);

static inline bool rule_is_for_every_tensor(const policy_rule *rule)
{
    return !rule->pattern || strcmp(rule->pattern, "*") == 0;
}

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

typedef struct {
    size_t first;
    size_t end;
} match_span;

/* Tensors of one kind match the same patterns. Tied names count as one tensor. */
typedef struct {
    size_t count;
    uint32_t *kind_of; /* for each tensor */
    array matches;     /* of uint32_t: kinds */
    match_span *spans; /* of `matches`: the kinds that one pattern matches */
    uint32_t *span_of; /* for each of the config's rules that has a pattern */
} tensor_kinds;

/* For groups_plan(). Call tensor_kinds_free() in every case. */
rankrun_status patterns_find_kinds(planner *self, tensor_kinds *result);
void tensor_kinds_free(tensor_kinds *self);

void suggestions_refuse_pattern(planner *self, const policy_rule *rule);

/* A selector names this many runs of local ranks. Runs on other nodes are empty: their `first` is above `last`. */
size_t selector_run_count(const rank_selector *selector);
rank_range selector_run(const plan *job, const rank_selector *selector, size_t index);

/* The quoted name of a group's first tensor. */
phrase group_first_name(const plan *job, size_t group);
