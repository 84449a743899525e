/* The plan of this node's processes: how many ranks there are, and each one's device, binding and policy rules. Making
 * it has no side effects. It says nothing of tensors: layout/layout.h applies it to a bundle. */
#pragma once

#include <string.h>

#include "config/config.h"
#include "launcher_api/tensors.h"
#include "placement/binding.h"
#include "placement/cluster.h"
#include "placement/machine.h"

enum {
    PLAN_MAX_RULES_BYTES = 64 << 20 /* of all distinct rule lists together */
};

/* The policy rules that apply to some ranks, strongest first. */
typedef struct {
    const uint32_t *rules; /* indexes into the config's */
    size_t rule_count;
    uint64_t offset_bytes; /* of their text, in the plan's `rules` */
} rule_list;

/* Ranks that have the same rules and the same device, and so hold every bundle in the same way. */
typedef struct {
    uint64_t rules_offset_bytes; /* of its rule list, in the plan's `rules` */
    device_id device;
    int ordinal; /* under the launcher's CUDA_VISIBLE_DEVICES, or RANKRUN_CPU */
    int first_local_rank;
    int rank_count;
    uint32_t rule_list; /* an index into the plan's `rule_lists` */
} plan_class;

/* All zeros is an empty plan that plan_free() accepts. */
typedef struct {
    const config *settings;
    const cluster *place;

    int local_size;
    int world_size;
    int first_rank;      /* the rank of local rank 0 */
    uint32_t *class_of;  /* for each local rank */
    binding *bindings;   /* for each local rank; NULL if none is bound */
    plan_class *classes; /* in order of their first ranks */
    size_t class_count;

    rule_list *rule_lists; /* the distinct ones */
    size_t rule_list_count;
    char *rules; /* the same lists as text, in the form of base/rules.h */
    size_t rules_bytes;

    int gpu_count;        /* 1 + the highest ordinal that a rank has; 0 if all are on the CPU */
    bool lacks_gpu;       /* a rank's GPU is missing. That is a fault, and the rank was planned for the CPU instead */
    uint64_t steps_spent; /* see plan/steps.h */
    arena arena;          /* owns the arrays above */
} plan;

/* `host` has the parts that binding_parts_needed() names. `settings` and `place` must outlive the plan.
 *
 * What is wrong is added to `found`, and planning goes on, so that one run reports all. RANKRUN_E_INVALID means that a
 * fault left no plan to go on with, and RANKRUN_E_LIMIT that memory ran out. Call plan_free() in every case. */
rankrun_status plan_make(const config *settings, const machine *host, const cluster *place, plan *result,
                         faults *found);
void plan_free(plan *self);

static inline const plan_class *plan_class_of(const plan *self, int local_rank)
{
    return &self->classes[self->class_of[local_rank]];
}

/* NULL if no rank is bound. */
static inline const binding *plan_binding_of(const plan *self, int local_rank)
{
    return self->bindings ? &self->bindings[local_rank] : NULL;
}

static inline bool rule_is_for_every_tensor(const policy_rule *rule)
{
    return !rule->pattern || strcmp(rule->pattern, "*") == 0;
}
