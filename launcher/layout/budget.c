/* Adds up the memory that a layout takes, and refuses one that cannot fit. */
#include "layout/stages.h"

/* Sums stop at INT64_MAX, which no memory reaches and JSON can hold. */
static uint64_t bytes_add_times(uint64_t sum, uint64_t bytes, uint64_t times)
{
    uint64_t product = 0;
    if (!size_multiply(bytes, times, &product) || !size_add(sum, product, &sum))
        return INT64_MAX;
    return size_min(sum, INT64_MAX);
}

static memory_use *memory_of(layout *result, int ordinal)
{
    return ordinal == RANKRUN_CPU ? &result->host_memory : &result->gpu_memory[ordinal];
}

static uint64_t allocated_bytes(int ordinal, uint64_t size_bytes)
{
    return ordinal == RANKRUN_CPU ? size_bytes : size_round_up(size_bytes, GPU_PAGE_BYTES);
}

static void count_segment(layout *result, const layout_segment *counted)
{
    memory_use *memory = memory_of(result, counted->ordinal);
    uint64_t *total = counted->policy == RANKRUN_SHARED ? &memory->live_bytes : &memory->snapshot_bytes;
    *total = bytes_add_times(*total, allocated_bytes(counted->ordinal, counted->size_bytes), 1);
}

static void count_class(layout *result, size_t index)
{
    const plan_class *holder = &result->plan->classes[index];
    uint64_t *bytes = result->class_bytes[index];
    memory_use *memory = memory_of(result, holder->ordinal);
    uint64_t rank_count = (uint64_t)holder->rank_count, copied_bytes = 0;
    for (size_t group = 0; group < result->group_count; group++) {
        layout_grant grant = layout_grant_of(result, holder, group);
        uint64_t taken_bytes = allocated_bytes(holder->ordinal, result->table.group_bytes[group]);
        bool is_uploaded = layout_is_upload(result, holder, grant);
        bytes[grant.policy] += result->table.group_bytes[group];
        if (is_uploaded && grant.policy == RANKRUN_READONLY)
            memory->snapshot_bytes = bytes_add_times(memory->snapshot_bytes, taken_bytes, 1);
        else if (is_uploaded || grant.policy == RANKRUN_CLONE)
            copied_bytes += taken_bytes;
    }
    memory->rank_count += holder->rank_count;
    memory->clone_bytes = bytes_add_times(memory->clone_bytes, copied_bytes, rank_count);
    if (holder->ordinal == RANKRUN_CPU)
        memory->cow_worst_bytes = bytes_add_times(memory->cow_worst_bytes, bytes[RANKRUN_COW], rank_count);
}

/* Completes the figures, and tells whether they fit. */
static bool settle(memory_use *memory, uint64_t available_bytes)
{
    memory->available_bytes = size_min(available_bytes, INT64_MAX);
    memory->needed_bytes = bytes_add_times(memory->snapshot_bytes, memory->live_bytes, 1);
    memory->needed_bytes = bytes_add_times(memory->needed_bytes, memory->clone_bytes, 1);
    memory->needed_bytes = bytes_add_times(memory->needed_bytes, memory->context_bytes, 1);
    return memory->needed_bytes <= memory->available_bytes;
}

static void check_host(layout_builder *self)
{
    memory_use *memory = &self->layout->host_memory;
    if (settle(memory, self->host->memory_limit_bytes) || memory->available_bytes == 0)
        return;
    self->layout->exceeds_memory = true;
    faults_add(self->found, NO_ORIGIN,
               "not enough memory: the plan needs %s (snapshot %s, live segment %s, clones %s), and %s is %s; %s",
               text_bytes(memory->needed_bytes).text, text_bytes(memory->snapshot_bytes).text,
               text_bytes(memory->live_bytes).text, text_bytes(memory->clone_bytes).text,
               self->host->memory_limit_source.text, text_bytes(memory->available_bytes).text,
               memory->clone_bytes > 0 ? "use cow or readonly in place of clone, or start fewer ranks"
                                       : "give the job more memory, or use a smaller model");
}

static bool has_owner(const layout *result, int ordinal)
{
    return result->owned_gpus >> ordinal & 1;
}

static void check_gpu(layout_builder *self, int ordinal)
{
    memory_use *memory = &self->layout->gpu_memory[ordinal];
    const gpu_info *gpu = &self->host->gpus.gpus[ordinal];
    if (memory->snapshot_bytes > 0 || memory->live_bytes > 0 || memory->clone_bytes > 0)
        memory->context_bytes = gpu->context_bytes * (uint64_t)(memory->rank_count + has_owner(self->layout, ordinal));
    if (settle(memory, gpu->free_bytes))
        return;
    self->layout->exceeds_memory = true;
    faults_add(
        self->found, NO_ORIGIN,
        "not enough memory on cuda:%d (%s): the plan needs %s (readonly %s, shared %s, clones %s, "
        "CUDA's contexts about %s), and %s of its %s are free; %s",
        ordinal, gpu->name, text_bytes(memory->needed_bytes).text, text_bytes(memory->snapshot_bytes).text,
        text_bytes(memory->live_bytes).text, text_bytes(memory->clone_bytes).text,
        text_bytes(memory->context_bytes).text, text_bytes(gpu->free_bytes).text, text_bytes(gpu->total_bytes).text,
        memory->clone_bytes > 0 && memory->rank_count > 1 ? "use readonly for frozen tensors, or put fewer ranks on it"
                                                          : "end what else runs on it, or use a smaller model");
}

static void check_compute_mode(layout_builder *self, int ordinal)
{
    const gpu_info *gpu = &self->host->gpus.gpus[ordinal];
    bool is_crowded = self->layout->gpu_memory[ordinal].rank_count > 1;
    if (!gpu->is_exclusive || (!is_crowded && !has_owner(self->layout, ordinal)))
        return;
    faults_add(self->found, NO_ORIGIN,
               "cuda:%d is in exclusive compute mode, which admits one process, but %s; run \"nvidia-smi -i %s -c "
               "DEFAULT\" as root, or %s",
               ordinal, is_crowded ? "several ranks are on it" : "rankrun holds shared tensors there for its ranks",
               gpu->pci_address, is_crowded ? "give each rank its own GPU" : "use clone");
}

rankrun_status budget_check(layout_builder *self)
{
    layout *result = self->layout;
    result->class_bytes = arena_allocate(&result->arena, self->plan->class_count * sizeof *result->class_bytes);
    if (!result->class_bytes)
        return error_no_memory();
    for (size_t i = 0; i < result->segment_count; i++)
        count_segment(result, &result->segments[i]);
    for (size_t i = 0; i < result->plan->class_count; i++)
        count_class(result, i);
    /* A rank whose GPU is missing was put on the CPU, where the figures say nothing about what was asked for. */
    if (!self->plan->lacks_gpu)
        check_host(self);
    for (int ordinal = 0; ordinal < result->plan->gpu_count; ordinal++) {
        check_gpu(self, ordinal);
        check_compute_mode(self, ordinal);
    }
    return RANKRUN_OK;
}
