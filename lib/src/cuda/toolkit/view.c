/* Opens and closes a segment of either kind. */
#include "cuda/toolkit/view.h"

#include "cuda/toolkit/exports.h"

rankrun_status view_open(const segment *from, int ordinal, bool is_writable, view *result)
{
    *result = (view){0};
    if (from->info.kind == SEGMENT_GPU_IPC)
        return handles_open(from, ordinal, &result->handle, &result->base);
    rankrun_status status =
        block_import(from->fd, exports_vmm_bytes(&from->info), ordinal, is_writable, &result->memory);
    result->base = result->memory.base;
    return status;
}

void view_close(view *self)
{
    if (self->handle)
        handles_close(self->handle);
    block_free(&self->memory);
    *self = (view){0};
}

rankrun_status view_export_copy(const segment *from, uint64_t offset_bytes, uint64_t size_bytes, rankrun_policy policy,
                                const device_id *device, segment *result)
{
    int holder;
    rankrun_status status = device_locate(&from->info.device, &holder);
    if (status == RANKRUN_OK)
        status = device_enter(holder);
    if (status != RANKRUN_OK)
        return status;
    view original;
    status = view_open(from, holder, false, &original);
    if (status == RANKRUN_OK) {
        piece all = {.size_bytes = size_bytes, .memory = original.base + offset_bytes};
        contents source = {.size_bytes = size_bytes, .pieces = &all, .piece_count = 1};
        status = exports_create(size_bytes, &source, policy, device, result);
    }
    view_close(&original);
    device_leave();
    return status;
}
