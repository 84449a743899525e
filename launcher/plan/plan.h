/* The plan: what each rank of this node gets, and where the model's bytes lie. Making it has no side effects. */
#pragma once

#include <stdio.h>

#include "config/config.h"
#include "format/checkpoint.h"
#include "format/table.h"
#include "memory/backend.h"
#include "placement/binding.h"
#include "placement/cluster.h"
#include "placement/machine.h"

enum {
    PLAN_MAX_RANK_SEGMENTS = 250,     /* each is a descriptor, and one message carries them all */
    PLAN_MAX_RULES_BYTES = 64 << 20,  /* of all distinct rule lists together */
    PLAN_MAX_STEPS = 1200000000,      /* of matching rules to ranks and tensors: about a second */
    PLAN_MAX_STEPS_PER_TENSOR = 4000, /* if that is more: about as long as the headers took to read */
    PLAN_MAX_SUGGESTION_STEPS = 300000000,
    PLAN_NO_SEGMENT = -1,
    PLAN_POLICY_SLOTS = RANKRUN_SHARED + 1 /* the length of an array that is indexed by rankrun_policy */
};

/* Ranks that have the same rules and the same device, and so get the same grants. */
typedef struct {
    uint64_t rules_offset_bytes; /* of its rule list, in the plan's `rules` */
    device_id device;
    int ordinal; /* under the launcher's CUDA_VISIBLE_DEVICES, or RANKRUN_CPU */
    int first_local_rank;
    int rank_count;
    uint32_t rule_list;                /* the index of its rule list */
    uint64_t bytes[PLAN_POLICY_SLOTS]; /* of the model, under each policy */
} plan_class;

/* One group's place in a segment. */
typedef struct {
    uint32_t group;
    uint64_t offset_bytes;
} plan_member;

typedef struct {
    device_id device;
    int ordinal;           /* or RANKRUN_CPU */
    rankrun_policy policy; /* to publish it for. The snapshot's is RANKRUN_READONLY */
    uint64_t size_bytes;   /* to the end of its last group; above 0 */
    plan_member *members;  /* in order of group and of offset. A GPU segment has one, at offset 0 */
    size_t member_count;
    id_mask nodes; /* the NUMA nodes of the ranks that use it; empty unless they are all bound */
} plan_segment;

/* How the ranks of one class hold one group. */
typedef struct {
    rankrun_policy policy;
    int segment; /* an index into `segments`, or PLAN_NO_SEGMENT for a group of empty tensors */
    uint64_t offset_bytes;
} plan_grant;

/* Where the host holds a group. The offsets mean something only where the flags are set. */
typedef struct {
    bool in_snapshot; /* always, if a GPU segment has the group */
    bool in_live;
    uint64_t snapshot_offset_bytes;
    uint64_t live_offset_bytes;
} plan_group;

/* What the model takes of this node's memory, or of one GPU's. */
typedef struct {
    int rank_count;           /* of the ranks whose device this is */
    uint64_t snapshot_bytes;  /* on a GPU: its readonly copies and clone sources */
    uint64_t live_bytes;      /* what shared ranks write to */
    uint64_t clone_bytes;     /* of all its ranks. On a GPU, cow is a clone too */
    uint64_t needed_bytes;    /* those three together */
    uint64_t cow_worst_bytes; /* more than that, if each cow rank writes to every page */
    uint64_t available_bytes; /* 0 if unknown */
} plan_memory;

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

    char *rules; /* every distinct rule list, as in base/rules.h */
    size_t rules_bytes;
    size_t rule_list_count;

    bool has_model; /* without one there are no groups and no segments */
    table table;    /* its tensors are in the checkpoint's order. Only the printers need it, so it may be freed early */
    plan_group *groups;
    size_t group_count;
    plan_segment *segments; /* the host's come first */
    size_t segment_count;
    int snapshot_segment; /* or PLAN_NO_SEGMENT */
    int live_segment;     /* the host's, or PLAN_NO_SEGMENT */

    int gpu_count; /* 1 + the highest ordinal that a rank has; 0 if all are on the CPU */
    plan_memory host_memory;
    plan_memory gpu_memory[GPU_MAX_COUNT];

    /* Read these through plan_policy() and plan_grant_of(). */
    uint8_t *policies;
    struct plan_gpu_sources *gpu_sources;
} plan;

/* `model` may be NULL, and `host` has the parts that binding_parts_needed() names. `settings` and `place` must outlive
 * the plan; the other two need not. What is wrong is added to `found`, and gives RANKRUN_E_INVALID. RANKRUN_E_LIMIT
 * means that memory ran out. Call plan_free() in every case. */
rankrun_status plan_make(const config *settings, const checkpoint *model, const machine *host, const cluster *place,
                         plan *result, faults *found);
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

static inline rankrun_policy plan_policy(const plan *self, const plan_class *holder, size_t group)
{
    return (rankrun_policy)self->policies[holder->rule_list * self->group_count + group];
}

plan_grant plan_grant_of(const plan *self, const plan_class *holder, size_t group);

/* What --dry-run and --dry-run --json print. Check `out` for write errors. */
void plan_print(const plan *self, FILE *out);
rankrun_status plan_print_json(const plan *self, FILE *out);
