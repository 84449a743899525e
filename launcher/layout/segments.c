/* Decides which segments hold each group, on the host and on the GPUs. */
#include "layout/stages.h"

/* Who holds one group. The sets of GPUs have a bit for each ordinal. */
typedef struct {
    const plan_class *cpu_sharer; /* the first, or NULL */
    const plan_class *gpu_sharer;
    bool has_cpu_reader; /* of the snapshot */
    bool has_private_gpu_holder;
    uint64_t sharing_gpus;
    uint64_t readonly_gpus;
    uint64_t multi_reader_gpus; /* those among them where several ranks hold it as readonly */
} holders;

/* For one group on one GPU: the segment that each kind of holder maps, or LAYOUT_NO_SEGMENT. */
struct gpu_sources {
    int live;
    int readonly;
};

static bool has_gpu(uint64_t gpus, int ordinal)
{
    return gpus >> ordinal & 1;
}

static void add_holder(holders *self, const plan_class *holder, rankrun_policy policy)
{
    if (holder->ordinal == RANKRUN_CPU) {
        if (policy == RANKRUN_SHARED)
            self->cpu_sharer = holder;
        else
            self->has_cpu_reader = true;
        return;
    }
    uint64_t gpu = (uint64_t)1 << holder->ordinal;
    if (policy == RANKRUN_SHARED) {
        self->gpu_sharer = holder;
        self->sharing_gpus |= gpu;
    } else if (policy == RANKRUN_READONLY) {
        self->multi_reader_gpus |= holder->rank_count > 1 ? gpu : self->readonly_gpus & gpu;
        self->readonly_gpus |= gpu;
    } else {
        self->has_private_gpu_holder = true;
    }
}

/* A copy that no other rank maps needs neither the owner nor its context. */
static bool has_uploader(const holders *self)
{
    return self->has_private_gpu_holder || self->readonly_gpus != self->multi_reader_gpus;
}

/* Those of each group, or NULL if memory ran out. It goes class by class, as the policies lie in memory. */
static holders *find_holders(layout_builder *self)
{
    const layout *result = self->layout;
    holders *found = arena_allocate(&self->scratch, result->group_count * sizeof *found);
    for (size_t i = self->plan->class_count; found && i-- > 0;) {
        for (size_t group = 0; group < result->group_count; group++)
            add_holder(&found[group], &self->plan->classes[i], layout_policy(result, &self->plan->classes[i], group));
    }
    return found;
}

/* Returns its index. make_room() has allocated it and its members. */
static int add_segment(layout_builder *self, int ordinal, rankrun_policy policy, size_t most_members)
{
    layout *result = self->layout;
    layout_segment *added = &result->segments[result->segment_count];
    *added = (layout_segment){.ordinal = ordinal, .policy = policy, .members = self->spare_members};
    self->spare_members += most_members;
    if (ordinal != RANKRUN_CPU)
        added->device = self->host->gpus.gpus[ordinal].device;
    return (int)result->segment_count++;
}

/* Returns the group's offset. */
static uint64_t add_member(layout *result, int segment_index, size_t group)
{
    layout_segment *into = &result->segments[segment_index];
    uint64_t group_bytes = result->table.group_bytes[group];
    uint64_t offset_bytes = segment_place_group(into->size_bytes, group_bytes);
    into->members[into->member_count++] = (layout_member){(uint32_t)group, offset_bytes};
    into->size_bytes = offset_bytes + group_bytes;
    return offset_bytes;
}

/* Adds the segment too, if this is its first group. Returns the group's offset. */
static uint64_t place_in_host_segment(layout_builder *self, int *segment_index, rankrun_policy policy, size_t group)
{
    if (*segment_index == LAYOUT_NO_SEGMENT)
        *segment_index = add_segment(self, RANKRUN_CPU, policy, self->layout->group_count);
    return add_member(self->layout, *segment_index, group);
}

static void place_on_host(layout_builder *self, size_t group, const holders *who)
{
    layout *result = self->layout;
    layout_group *placed = &result->groups[group];
    bool is_on_gpu = who->has_private_gpu_holder || who->sharing_gpus || who->readonly_gpus;
    placed->in_snapshot =
        who->has_cpu_reader || result->plan->settings->max_restarts.value > 0 || (is_on_gpu && !result->streams_files);
    placed->in_live = who->cpu_sharer != NULL;
    if (placed->in_snapshot)
        placed->snapshot_offset_bytes = place_in_host_segment(self, &result->snapshot_segment, RANKRUN_READONLY, group);
    if (placed->in_live)
        placed->live_offset_bytes = place_in_host_segment(self, &result->live_segment, RANKRUN_SHARED, group);
}

static void add_files(layout_builder *self)
{
    layout *result = self->layout;
    result->files_segment = (int)result->segment_count;
    result->files_segment_count = 1 + (int)self->model->file_count;
    for (int i = 0; i < result->files_segment_count; i++)
        add_segment(self, RANKRUN_CPU, RANKRUN_READONLY, 0);
}

static int add_gpu_segment(layout_builder *self, int ordinal, rankrun_policy policy, size_t group)
{
    self->layout->owned_gpus |= (uint64_t)1 << ordinal;
    int index = add_segment(self, ordinal, policy, 1);
    add_member(self->layout, index, group);
    return index;
}

static bool gpu_reaches(const layout_builder *self, int ordinal, int other)
{
    if (self->plan->settings->virtual_local_rank.value)
        return ordinal == other;
    return ordinal == other || has_gpu(self->host->gpus.gpus[ordinal].peers, other);
}

/* Each GPU has its own readonly copy: behind an IOMMU or ACS, a driver may offer peer access that drops the data. */
static void place_on_gpus(layout_builder *self, size_t group, const holders *who)
{
    struct gpu_sources *sources = &self->layout->gpu_sources[group * (size_t)self->plan->gpu_count];
    int live = LAYOUT_NO_SEGMENT;
    if (who->gpu_sharer)
        live = add_gpu_segment(self, who->gpu_sharer->ordinal, RANKRUN_SHARED, group);
    for (int ordinal = 0; ordinal < self->plan->gpu_count; ordinal++) {
        sources[ordinal] = (struct gpu_sources){.live = live, .readonly = LAYOUT_NO_SEGMENT};
        if (has_gpu(who->multi_reader_gpus, ordinal))
            sources[ordinal].readonly = add_gpu_segment(self, ordinal, RANKRUN_READONLY, group);
    }
}

/* The quoted name of a group's first tensor. */
static phrase group_first_name(const layout *result, size_t group)
{
    size_t index = 0;
    while (result->table.entries[index].group != group)
        index++;
    return text_quote(table_tensor(&result->table, index).name);
}

static void check_sharing(layout_builder *self, size_t group, const holders *who)
{
    const layout *result = self->layout;
    int home = who->gpu_sharer->ordinal;
    if (who->cpu_sharer && !self->plan->lacks_gpu)
        faults_add(self->found, NO_ORIGIN,
                   "tensor %s is shared by rank %d on the CPU and rank %d on cuda:%d; put the ranks that share it "
                   "all on the CPU or all on GPUs, or give one side another policy",
                   group_first_name(result, group).text, result->plan->first_rank + who->cpu_sharer->first_local_rank,
                   result->plan->first_rank + who->gpu_sharer->first_local_rank, home);
    for (int ordinal = 0; ordinal < result->plan->gpu_count; ordinal++) {
        if (!has_gpu(who->sharing_gpus, ordinal) || gpu_reaches(self, ordinal, home))
            continue;
        faults_add(self->found, NO_ORIGIN,
                   "tensor %s is shared between cuda:%d and cuda:%d, but %s; put the ranks that share it on one "
                   "GPU, or use clone",
                   group_first_name(result, group).text, home, ordinal,
                   result->plan->settings->virtual_local_rank.value ? "--virtual-local-rank hides each from the other"
                                                                    : "there is no peer access between them");
        return;
    }
}

static void check_readonly(layout_builder *self, const holders *who)
{
    for (int ordinal = 0; ordinal < self->plan->gpu_count; ordinal++) {
        const gpu_info *gpu = &self->host->gpus.gpus[ordinal];
        if (has_gpu(who->readonly_gpus, ordinal) && !gpu->has_vmm)
            faults_add(self->found, NO_ORIGIN,
                       "readonly needs CUDA's virtual memory API, which cuda:%d (%s) does not offer; use clone or "
                       "shared there",
                       ordinal, gpu->name);
    }
}

layout_grant layout_grant_of(const layout *self, const plan_class *holder, size_t group)
{
    const layout_group *held = &self->groups[group];
    rankrun_policy policy = layout_policy(self, holder, group);
    if (held->is_empty)
        return (layout_grant){policy, LAYOUT_NO_SEGMENT, 0, 0};
    if (holder->ordinal != RANKRUN_CPU) {
        struct gpu_sources on = self->gpu_sources[group * (size_t)self->plan->gpu_count + (size_t)holder->ordinal];
        if (policy == RANKRUN_SHARED || (policy == RANKRUN_READONLY && on.readonly != LAYOUT_NO_SEGMENT))
            return (layout_grant){policy, policy == RANKRUN_SHARED ? on.live : on.readonly, 1, 0};
    }
    if (policy == RANKRUN_SHARED)
        return (layout_grant){policy, self->live_segment, 1, held->live_offset_bytes};
    if (held->in_snapshot)
        return (layout_grant){policy, self->snapshot_segment, 1, held->snapshot_offset_bytes};
    return (layout_grant){policy, self->files_segment, self->files_segment_count, 0};
}

/* The nodes of one class's ranks; empty if one of them is not bound to a node. */
static id_mask class_nodes(const layout *result, const plan_class *holder)
{
    id_mask nodes = {0};
    for (int rank = holder->first_local_rank, seen = 0; seen < holder->rank_count; rank++) {
        if (plan_class_of(result->plan, rank) != holder)
            continue;
        if (result->plan->bindings[rank].node < 0)
            return (id_mask){0};
        mask_add(&nodes, result->plan->bindings[rank].node);
        seen++;
    }
    return nodes;
}

static rankrun_status gather_nodes(layout *result, arena *scratch)
{
    struct {
        const plan_class *last_user;
        bool has_unbound_user;
    } *uses = arena_allocate(scratch, result->segment_count * sizeof *uses);
    if (!uses)
        return error_no_memory();
    for (const plan_class *holder = result->plan->classes; holder < result->plan->classes + result->plan->class_count;
         holder++) {
        id_mask nodes = class_nodes(result, holder);
        for (size_t group = 0; holder->ordinal == RANKRUN_CPU && group < result->group_count; group++) {
            int index = layout_grant_of(result, holder, group).segment;
            if (index == LAYOUT_NO_SEGMENT || uses[index].last_user == holder)
                continue;
            uses[index].last_user = holder;
            uses[index].has_unbound_user |= mask_count(&nodes) == 0;
            for (size_t word = 0; word < MASK_BITS / MASK_WORD_BITS; word++)
                result->segments[index].nodes.words[word] |= nodes.words[word];
        }
    }
    for (size_t i = 0; i < result->segment_count; i++) {
        if (uses[i].has_unbound_user)
            result->segments[i].nodes = (id_mask){0};
    }
    return RANKRUN_OK;
}

/* A rank has each file open twice, and the loader and the owner once for each GPU. Half of a limit is left for other
 * uses. A rank has the soft limit, and those two the hard one. */
static bool can_open_files(const layout_builder *self)
{
    struct rlimit limit = self->host->descriptors;
    size_t file_count = self->model->file_count;
    return limit.rlim_max == 0 ||
           (2 * file_count <= limit.rlim_cur / 2 && (size_t)self->plan->gpu_count * file_count <= limit.rlim_max / 2);
}

static rankrun_status make_room(layout_builder *self)
{
    layout *result = self->layout;
    size_t filled_count = 0, gpu_count = (size_t)result->plan->gpu_count;
    for (size_t group = 0; group < result->group_count; group++)
        filled_count += result->table.group_bytes[group] > 0;
    if (gpu_count > 0 && filled_count > LAYOUT_MAX_RANK_SEGMENTS) {
        faults_add(self->found, NO_ORIGIN,
                   "too many groups: the ranks' policies tell %zu kinds of tensor apart, and a rank on a GPU can "
                   "hold %d; give more ranks the same rules",
                   filled_count, LAYOUT_MAX_RANK_SEGMENTS);
        return RANKRUN_E_INVALID;
    }
    size_t file_count = self->model->file_count;
    result->streams_files =
        file_count <= GPU_MAX_FILES && filled_count + file_count < LAYOUT_MAX_RANK_SEGMENTS && can_open_files(self);
    /* On each GPU a group has at most a live copy and a readonly one. The host has two segments, and the files. */
    size_t most_gpu_segments = filled_count * gpu_count * 2, most_members = 2 * result->group_count + most_gpu_segments;
    size_t most_segments = 2 + most_gpu_segments + (gpu_count > 0 ? 1 + GPU_MAX_FILES : 0);
    result->segments = arena_allocate(&result->arena, most_segments * sizeof *result->segments);
    self->spare_members = arena_allocate(&result->arena, most_members * sizeof *self->spare_members);
    result->groups = arena_allocate(&result->arena, result->group_count * sizeof *result->groups);
    result->gpu_sources = arena_allocate(&result->arena, result->group_count * gpu_count * sizeof *result->gpu_sources);
    return result->segments && self->spare_members && result->groups && result->gpu_sources ? RANKRUN_OK
                                                                                            : error_no_memory();
}

rankrun_status segments_lay_out(layout_builder *self)
{
    layout *result = self->layout;
    const holders *all = find_holders(self);
    rankrun_status status = all ? make_room(self) : error_no_memory();
    if (status != RANKRUN_OK)
        return status;
    bool needs_files = false;
    for (size_t group = 0; group < result->group_count; group++) {
        result->groups[group].is_empty = result->table.group_bytes[group] == 0;
        if (result->groups[group].is_empty)
            continue;
        place_on_host(self, group, &all[group]);
        needs_files |= has_uploader(&all[group]) && !result->groups[group].in_snapshot;
    }
    if (needs_files)
        add_files(self);
    for (size_t group = 0; self->plan->gpu_count > 0 && group < result->group_count; group++) {
        if (result->groups[group].is_empty)
            continue;
        if (all[group].gpu_sharer)
            check_sharing(self, group, &all[group]);
        check_readonly(self, &all[group]);
        place_on_gpus(self, group, &all[group]);
    }
    return self->plan->bindings ? gather_nodes(result, &self->scratch) : RANKRUN_OK;
}
