/* The GPU back end: which mechanism gives a segment to a rank under each policy. */
#include <string.h>
#include <sys/queue.h>

#include "base/forks.h"
#include "base/scoped.h"
#include "base/size.h"
#include "cuda/toolkit/allocator.h"
#include "cuda/toolkit/exports.h"
#include "cuda/toolkit/fill.h"
#include "cuda/toolkit/view.h"
#include "ipc/protocol.h"

/* A region's state. */
typedef struct gpu_region {
    LIST_ENTRY(gpu_region) link;
    view memory;
    const char *start;
    uint64_t size_bytes;
    int ordinal;
    uint32_t generation;
} gpu_region;

/* Under the process lock. It tells read() which GPU an address was mapped for. */
static LIST_HEAD(, gpu_region) regions;

static rankrun_status enter(const device_id *device, int *ordinal)
{
    rankrun_status status = device_locate(device, ordinal);
    if (status != RANKRUN_OK)
        return status;
    exports_collect();
    return device_enter(*ordinal);
}

/* Takes the view, and closes it on failure. */
static rankrun_status make_region(view *memory, uint64_t offset_bytes, uint64_t size_bytes, int ordinal, region *result)
{
    gpu_region *held = malloc(sizeof *held);
    if (!held) {
        view_close(memory);
        return error_no_memory();
    }
    *result = (region){.base = memory->base + offset_bytes, .size_bytes = size_bytes, .state = held};
    *held = (gpu_region){.memory = *memory,
                         .start = result->base,
                         .size_bytes = size_bytes,
                         .ordinal = ordinal,
                         .generation = process_generation()};
    process_lock();
    LIST_INSERT_HEAD(&regions, held, link);
    process_unlock();
    return RANKRUN_OK;
}

static rankrun_status fill_segment(const segment *blank, const contents *source)
{
    int ordinal;
    rankrun_status status = enter(&blank->info.device, &ordinal);
    if (status != RANKRUN_OK)
        return status;
    view target;
    status = view_open(blank, ordinal, true, &target);
    if (status == RANKRUN_OK)
        status = fill_memory(target.base, ordinal, source);
    view_close(&target);
    device_leave();
    return status;
}

static rankrun_status gpu_publish(const contents *source, rankrun_policy policy, const device_id *device,
                                  segment *result)
{
    /* Readonly memory lives as long as its descriptor, so a process that uses CUDA anyway needs no owner for it. */
    if (!cuda_has_allocator() || (policy == RANKRUN_READONLY && runtime_is_started()))
        return exports_create(source->size_bytes, source, policy, device, result);
    if (!runtime_is_started() && allocator_can_upload(source))
        return allocator_upload(source, policy, device, result);

    segment blank = {.fd = -1};
    rankrun_status status = allocator_allocate(source->size_bytes, policy, device, &blank);
    if (status == RANKRUN_OK)
        status = fill_segment(&blank, source);
    if (status == RANKRUN_OK)
        *result = blank;
    else
        fd_close(&blank.fd);
    return status;
}

/* Makes private memory out of a part of a segment that the current GPU can reach. */
static rankrun_status copy_out(const segment *from, uint64_t offset_bytes, uint64_t size_bytes, bool is_writable,
                               int ordinal, view *copy)
{
    view original;
    rankrun_status status = view_open(from, ordinal, false, &original);
    if (status == RANKRUN_OK)
        status = is_writable ? block_allocate(ordinal, size_bytes, &copy->memory)
                             : block_allocate_vmm(ordinal, size_bytes, &copy->memory, NULL);
    copy->base = copy->memory.base;
    if (status == RANKRUN_OK)
        status = fill_copy(copy->base, original.base + offset_bytes, size_bytes);
    if (status == RANKRUN_OK && !is_writable)
        status = block_protect(&copy->memory, false);
    view_close(&original);
    if (status != RANKRUN_OK)
        view_close(copy);
    return status;
}

static rankrun_status attach_directly(const segment *from, uint64_t offset_bytes, uint64_t size_bytes,
                                      rankrun_policy policy, int ordinal, region *result)
{
    bool is_readonly = policy == RANKRUN_READONLY;
    bool is_in_place = policy == RANKRUN_SHARED || (is_readonly && from->info.kind == SEGMENT_GPU_VMM &&
                                                    device_find(&from->info.device) == ordinal);
    view memory = {0};
    rankrun_status status = is_in_place ? view_open(from, ordinal, !is_readonly, &memory)
                                        : copy_out(from, offset_bytes, size_bytes, !is_readonly, ordinal, &memory);
    return status == RANKRUN_OK ? make_region(&memory, is_in_place ? offset_bytes : 0, size_bytes, ordinal, result)
                                : status;
}

/* The owner sees every GPU and has a context on each that is in use, so it can copy between any two. */
static rankrun_status attach_through_owner(const segment *from, uint64_t offset_bytes, uint64_t size_bytes,
                                           rankrun_policy policy, const device_id *device, int ordinal, region *result)
{
    segment near = {.fd = -1};
    rankrun_status status = cuda_has_allocator()
                                ? allocator_copy(from, offset_bytes, size_bytes, policy, device, &near)
                                : view_export_copy(from, offset_bytes, size_bytes, policy, device, &near);
    if (status == RANKRUN_OK)
        status = attach_directly(&near, 0, size_bytes, policy, ordinal, result);
    fd_close(&near.fd);
    return status;
}

static bool is_accessible(const segment_info *info, int ordinal)
{
    int holder = device_find(&info->device);
    return holder == ordinal || (holder >= 0 && cuda_has_allocator() && device_reaches(ordinal, holder));
}

static bool can_attach(const segment_info *info, uint64_t offset_bytes, uint64_t size_bytes, rankrun_policy policy)
{
    bool is_sound = info->kind == SEGMENT_GPU_IPC ||
                    (info->kind == SEGMENT_GPU_VMM && !info->is_live && exports_vmm_bytes(info) >= info->size_bytes);
    return is_sound && size_within(offset_bytes, size_bytes, info->size_bytes) &&
           (policy == RANKRUN_SHARED) == (info->is_live != 0);
}

static rankrun_status gpu_attach(const segment *from, uint64_t offset_bytes, uint64_t size_bytes, rankrun_policy policy,
                                 const device_id *device, region *result)
{
    *result = (region){0};
    if (size_bytes == 0)
        return RANKRUN_OK;
    if (!can_attach(&from->info, offset_bytes, size_bytes, policy))
        return protocol_mismatch();
    int ordinal;
    rankrun_status status = enter(device, &ordinal);
    if (status != RANKRUN_OK)
        return status;
    if (policy == RANKRUN_SHARED || is_accessible(&from->info, ordinal))
        status = attach_directly(from, offset_bytes, size_bytes, policy, ordinal, result);
    else
        status = attach_through_owner(from, offset_bytes, size_bytes, policy, device, ordinal, result);
    device_leave();
    return status;
}

static rankrun_status gpu_allocate(const contents *source, const device_id *device, region *result)
{
    *result = (region){0};
    int ordinal;
    rankrun_status status = enter(device, &ordinal);
    if (status != RANKRUN_OK)
        return status;
    view own = {0};
    status = block_allocate(ordinal, source->size_bytes, &own.memory);
    own.base = own.memory.base;
    if (status == RANKRUN_OK)
        status = fill_memory(own.base, ordinal, source);
    if (status == RANKRUN_OK)
        status = make_region(&own, 0, source->size_bytes, ordinal, result);
    else
        view_close(&own);
    device_leave();
    return status;
}

static int ordinal_of(const void *address, size_t size_bytes)
{
    int ordinal = -1;
    process_lock();
    for (gpu_region *held = LIST_FIRST(&regions); held && ordinal < 0; held = LIST_NEXT(held, link))
        if (size_within((uintptr_t)address - (uintptr_t)held->start, size_bytes, held->size_bytes))
            ordinal = held->ordinal;
    process_unlock();
    return ordinal;
}

static rankrun_status gpu_read(void *to, const void *from, size_t size_bytes)
{
    if (size_bytes == 0)
        return RANKRUN_OK;
    rankrun_status status = runtime_start();
    if (status != RANKRUN_OK)
        return status;
    int ordinal = ordinal_of(from, size_bytes);
    if (ordinal < 0)
        return error_set(RANKRUN_E_INVALID, "the address is in no GPU bundle that this process holds");
    status = device_enter(ordinal);
    if (status != RANKRUN_OK)
        return status;
    status = fill_copy(to, from, size_bytes);
    device_leave();
    return status;
}

static void gpu_detach(region *self)
{
    gpu_region *held = self->state;
    *self = (region){0};
    if (!held)
        return;
    process_lock();
    LIST_REMOVE(held, link);
    process_unlock();
    if (held->generation == process_generation() && device_enter(held->ordinal) == RANKRUN_OK) {
        /* The program's kernels may still be using the memory. Freeing waits for them, but unmapping does not. */
        if (held->memory.handle || held->memory.memory.is_vmm)
            device_wait();
        view_close(&held->memory);
        device_leave();
        exports_collect();
    }
    free(held);
}

const backend cuda_backend = {
    .identify = device_identify,
    .locate = device_locate,
    .publish = gpu_publish,
    .attach = gpu_attach,
    .allocate = gpu_allocate,
    .read = gpu_read,
    .detach = gpu_detach,
};
