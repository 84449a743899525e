/* The layout of one bundle's memory under a plan: which tensors the ranks hold alike (groups), which blocks of memory
 * hold those (segments), and what each class of ranks is given (grants). Making it has no side effects. */
#pragma once

#include "launcher_api/tensors.h"
#include "plan/plan.h"

enum {
    LAYOUT_MAX_RANK_SEGMENTS = 250, /* each is a descriptor, and one message carries them all */
    LAYOUT_NO_SEGMENT = -1
};

/* One group's place in a segment. */
typedef struct {
    uint32_t group;
    uint64_t offset_bytes;
} layout_member;

typedef struct {
    device_id device;
    int ordinal;            /* or RANKRUN_CPU */
    rankrun_policy policy;  /* to publish it for. The snapshot's is RANKRUN_READONLY */
    uint64_t size_bytes;    /* to the end of its last group; 0 for the model's files and their list */
    layout_member *members; /* in order of group and of offset. A GPU segment has one, at offset 0 */
    size_t member_count;
    id_mask nodes; /* the NUMA nodes of the ranks that use it; empty unless they are all bound */
} layout_segment;

/* How the ranks of one class hold one group. A rank on a GPU that is granted the snapshot or the files uploads the
 * group for itself. */
typedef struct {
    rankrun_policy policy;
    int segment;       /* an index into `segments`, or LAYOUT_NO_SEGMENT for a group of empty tensors */
    int segment_count; /* from that one on: 1, unless it is the list of the files */
    uint64_t offset_bytes;
} layout_grant;

/* Where the host holds a group. The offsets mean something only where the flags are set. */
typedef struct {
    bool is_empty;
    bool in_snapshot;
    bool in_live;
    uint64_t snapshot_offset_bytes;
    uint64_t live_offset_bytes;
} layout_group;

/* What the model takes of this node's memory, or of one GPU's. */
typedef struct {
    int rank_count;           /* of the ranks whose device this is */
    uint64_t snapshot_bytes;  /* on a GPU: its readonly copies */
    uint64_t live_bytes;      /* what shared ranks write to */
    uint64_t clone_bytes;     /* of all its ranks. On a GPU, cow is a clone too */
    uint64_t context_bytes;   /* on a GPU that gets some of the model: an estimate for the ranks and the owner */
    uint64_t needed_bytes;    /* those four together */
    uint64_t cow_worst_bytes; /* more than that, if each cow rank writes to every page */
    uint64_t available_bytes; /* 0 if unknown */
} memory_use;

/* All zeros is an empty layout that layout_free() accepts. */
typedef struct {
    const plan *plan;
    bool has_model; /* without one there are no groups and no segments */
    table table;    /* its tensors are in the checkpoint's order. It may be freed once the segments are loaded */
    layout_group *groups;
    size_t group_count;
    layout_segment *segments; /* the host's come first */
    size_t segment_count;
    int snapshot_segment; /* or LAYOUT_NO_SEGMENT */
    int live_segment;     /* the host's, or LAYOUT_NO_SEGMENT */
    int files_segment;    /* the first part of the exported checkpoint (see format/export.h), or LAYOUT_NO_SEGMENT */
    int files_segment_count;
    bool streams_files;  /* there are few enough that a GPU can be filled from them, without the snapshot */
    uint64_t owned_gpus; /* a bit for each GPU that has a segment, and so a context of the owner's */

    bool *rule_has_match;                  /* for each of the config's rules that has a pattern */
    uint64_t (*class_bytes)[POLICY_SLOTS]; /* for each of the plan's classes: what it holds under each policy */
    memory_use host_memory;
    memory_use gpu_memory[GPU_MAX_COUNT];
    bool exceeds_memory; /* which is a fault */

    /* Read these through layout_policy() and layout_grant_of(). */
    uint8_t *policies;
    struct gpu_sources *gpu_sources;

    arena arena; /* owns the arrays above, except the table's */
} layout;

/* `planned` must outlive the layout. With a NULL `model` it still checks what the ranks alone need of their devices.
 * Faults and the result are as for plan_make(). Call layout_free() in every case. */
rankrun_status layout_make(const plan *planned, const checkpoint *model, const machine *host, layout *result,
                           faults *found);
void layout_free(layout *self);

static inline rankrun_policy layout_policy(const layout *self, const plan_class *holder, size_t group)
{
    return (rankrun_policy)self->policies[holder->rule_list * self->group_count + group];
}

layout_grant layout_grant_of(const layout *self, const plan_class *holder, size_t group);

/* Whether the holder's ranks are on a GPU, and are granted host memory or files. */
static inline bool layout_is_upload(const layout *self, const plan_class *holder, layout_grant grant)
{
    return holder->ordinal != RANKRUN_CPU && grant.segment != LAYOUT_NO_SEGMENT &&
           self->segments[grant.segment].ordinal == RANKRUN_CPU;
}

/* Where a tensor starts in the snapshot, if its group is there. */
static inline uint64_t layout_snapshot_offset(const layout *self, size_t tensor)
{
    const table_entry *entry = &self->table.entries[tensor];
    return self->groups[entry->group].snapshot_offset_bytes + entry->offset_bytes;
}
