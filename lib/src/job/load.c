/* Fills new memory with tensors. Files are read into host memory, or streamed to a GPU. */
#include "job/load.h"

#include "base/scoped.h"
#include "cuda/cuda.h"

/* The memory to make: a segment to be held under `policy`, or else a private region. */
typedef struct {
    const device_id *device;
    rankrun_policy policy;
    segment *segment;
    region *region;
} target;

const backend *backend_for(const device_id *device)
{
    return device_is_host(device) ? &host_backend : &cuda_backend;
}

static rankrun_status fill(target to, const contents *source)
{
    const backend *memory = backend_for(to.device);
    return to.segment ? memory->publish(source, to.policy, to.device, to.segment)
                      : memory->allocate(source, to.device, to.region);
}

static rankrun_status stream_to_gpu(target to, const load_source *source)
{
    scoped(open_pieces_close) open_pieces pieces;
    rankrun_status status =
        open_pieces_list(source->files, source->table, source->group_offsets, &source->contents, &pieces);
    if (status == RANKRUN_OK)
        status = fill(to, &pieces.all);
    if (status != RANKRUN_OK)
        return status;
    status = open_pieces_verify(&pieces);
    if (status != RANKRUN_OK && to.segment)
        fd_close(&to.segment->fd);
    else if (status != RANKRUN_OK)
        cuda_backend.detach(to.region);
    return status;
}

static rankrun_status read_through_host(target to, const load_source *source)
{
    bool stays = device_is_host(to.device);
    scoped(host_draft_close) host_draft draft;
    rankrun_status status = host_draft_open(source->contents.size_bytes, stays && to.segment, &draft);
    if (status != RANKRUN_OK)
        return status;
    if (source->place_pages)
        source->place_pages(draft.base, draft.size_bytes, source->contents.context);
    status = host_draft_fill(&draft, &source->contents);
    if (status == RANKRUN_OK)
        status = checkpoint_read(source->files, source->table, source->group_offsets, &source->contents, &draft);
    if (status != RANKRUN_OK)
        return status;
    if (!stays)
        return fill(to, &(contents){draft.size_bytes, &(piece){.size_bytes = draft.size_bytes, .memory = draft.base},
                                    .piece_count = 1});
    if (!to.region)
        return host_draft_publish(&draft, to.policy, to.segment);
    *to.region = host_draft_keep(&draft);
    return RANKRUN_OK;
}

static rankrun_status load(target to, const load_source *source)
{
    if (!source->files)
        return fill(to, &source->contents);
    bool can_stream = !device_is_host(to.device) && source->files->file_count <= GPU_MAX_FILES;
    return can_stream ? stream_to_gpu(to, source) : read_through_host(to, source);
}

rankrun_status load_segment(const load_source *source, rankrun_policy policy, const device_id *device, segment *result)
{
    return load((target){device, policy, .segment = result}, source);
}

rankrun_status load_private(const load_source *source, const device_id *device, region *result)
{
    return load((target){device, .region = result}, source);
}
