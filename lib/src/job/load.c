/* Fills new memory with tensors. Files are read into host memory, which is the result or, for a GPU, is uploaded. */
#include "job/load.h"

#include "base/scoped.h"
#include "cuda/cuda.h"

const backend *backend_for(const device_id *device)
{
    return device_is_host(device) ? &host_backend : &cuda_backend;
}

static rankrun_status read_to_host(const load_source *source, bool is_shareable, host_draft *draft)
{
    rankrun_status status = host_draft_open(source->contents.size_bytes, is_shareable, draft);
    if (status != RANKRUN_OK)
        return status;
    if (source->place_pages)
        source->place_pages(draft->base, draft->size_bytes, source->contents.context);
    status = host_draft_fill(draft, &source->contents);
    if (status != RANKRUN_OK)
        return status;
    return checkpoint_read(source->files, source->table, source->group_offsets, &source->contents, draft);
}

/* A draft as the contents of other memory. They last until the end of the caller's block. */
#define CONTENTS_OF(draft)                                                                                             \
    (&(contents){(draft).size_bytes, &(piece){.size_bytes = (draft).size_bytes, .memory = (draft).base},               \
                 .piece_count = 1})

rankrun_status load_segment(const load_source *source, rankrun_policy policy, const device_id *device, segment *result)
{
    if (!source->files)
        return backend_for(device)->publish(&source->contents, policy, device, result);
    scoped(host_draft_close) host_draft draft;
    rankrun_status status = read_to_host(source, device_is_host(device), &draft);
    if (status != RANKRUN_OK)
        return status;
    return device_is_host(device) ? host_draft_publish(&draft, policy, result)
                                  : cuda_backend.publish(CONTENTS_OF(draft), policy, device, result);
}

rankrun_status load_private(const load_source *source, const device_id *device, region *result)
{
    if (!source->files)
        return backend_for(device)->allocate(&source->contents, device, result);
    scoped(host_draft_close) host_draft draft;
    rankrun_status status = read_to_host(source, false, &draft);
    if (status != RANKRUN_OK)
        return status;
    if (!device_is_host(device))
        return cuda_backend.allocate(CONTENTS_OF(draft), device, result);
    *result = host_draft_keep(&draft);
    return RANKRUN_OK;
}
