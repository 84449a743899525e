/* Adds up the memory that a layout takes, and refuses one that cannot fit. */
#include "layout/stages.h"

/* CUDA hands out memory that can be shared in blocks of this size. */
#define GPU_BLOCK_BYTES (2 * MIB)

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
    return ordinal == RANKRUN_CPU ? size_bytes : size_round_up(size_bytes, GPU_BLOCK_BYTES);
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
        rankrun_policy policy = layout_policy(result, holder, group);
        bytes[policy] += result->table.group_bytes[group];
        if (policy == RANKRUN_CLONE || (policy == RANKRUN_COW && holder->ordinal != RANKRUN_CPU))
            copied_bytes += allocated_bytes(holder->ordinal, result->table.group_bytes[group]);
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

static void check_gpu(layout_builder *self, int ordinal)
{
    memory_use *memory = &self->layout->gpu_memory[ordinal];
    const gpu_info *gpu = &self->host->gpus.gpus[ordinal];
    if (settle(memory, gpu->free_bytes))
        return;
    self->layout->exceeds_memory = true;
    faults_add(self->found, NO_ORIGIN,
               "not enough memory on cuda:%d (%s): the plan needs %s (readonly copies and clone sources %s, shared "
               "%s, clones %s), and %s of its %s are free; %s",
               ordinal, gpu->name, text_bytes(memory->needed_bytes).text, text_bytes(memory->snapshot_bytes).text,
               text_bytes(memory->live_bytes).text, text_bytes(memory->clone_bytes).text,
               text_bytes(gpu->free_bytes).text, text_bytes(gpu->total_bytes).text,
               memory->clone_bytes > 0 ? "use readonly for frozen tensors, or put fewer ranks on it"
                                       : "end what else runs on it, or use a smaller model");
}

/* The owner is a process too, and uses each GPU that holds some of the model. */
static void check_compute_mode(layout_builder *self, int ordinal)
{
    const memory_use *memory = &self->layout->gpu_memory[ordinal];
    const gpu_info *gpu = &self->host->gpus.gpus[ordinal];
    bool has_model = memory->needed_bytes > 0;
    if (!gpu->is_exclusive || (!has_model && memory->rank_count < 2))
        return;
    faults_add(self->found, NO_ORIGIN,
               "cuda:%d is in exclusive compute mode, which admits one process, but %s; run \"nvidia-smi -i %s -c "
               "DEFAULT\" as root, or %s",
               ordinal, has_model ? "rankrun holds the model there for its ranks" : "several ranks are on it",
               gpu->pci_address, has_model ? "keep the model on the CPU" : "give each rank its own GPU");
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
