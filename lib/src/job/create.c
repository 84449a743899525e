/* Bundles that a process makes for itself, from specs or from a file. They have one group. */
#include "base/scoped.h"
#include "cuda/cuda.h"
#include "format/read.h"
#include "ipc/link.h"
#include "job/bundle.h"
#include "job/specs.h"

/* Under these policies a bundle lives in a segment, so that it can be sent with no copy. */
static bool needs_segment(rankrun_policy policy)
{
    return policy == RANKRUN_SHARED || policy == RANKRUN_READONLY;
}

static rankrun_status check_request(rankrun_policy policy, int ordinal, rankrun_bundle **result, device_id *device)
{
    if (!result)
        return error_set(RANKRUN_E_INVALID, "the pointer for the new bundle is NULL");
    *result = NULL;
    if (!policy_is_concrete(policy))
        return error_set(RANKRUN_E_INVALID, "a new bundle's policy must be cow, clone, readonly or shared");
    if (ordinal < RANKRUN_CPU)
        return error_set(RANKRUN_E_INVALID, "%d is not a device; give RANKRUN_CPU or a CUDA ordinal", ordinal);
    /* With no allocator socket the memory would be this process's own, and would vanish from under its receivers when
     * it ends. */
    if (ordinal != RANKRUN_CPU && policy == RANKRUN_SHARED && getenv(LINK_VARIABLE) && !cuda_has_allocator())
        return error_set(RANKRUN_E_INVALID, "a shared GPU bundle belongs to the job; call rankrun_init() first");
    return (ordinal == RANKRUN_CPU ? &host_backend : &cuda_backend)->identify(ordinal, device);
}

/* Takes the table and the segment. */
static rankrun_status from_segment(table *layout, segment *made, rankrun_policy policy, const device_id *device,
                                   rankrun_bundle **result)
{
    manifest_grant whole = {.segment = 0, .policy = policy};
    manifest own = {.grants = &whole, .grant_count = 1, .segments = made, .segment_count = 1};
    rankrun_status status = bundle_attach(layout, &own, device, true, result);
    fd_close(&made->fd);
    return status;
}

static rankrun_status from_contents(table *layout, const contents *source, rankrun_policy policy,
                                    const device_id *device, rankrun_bundle **result)
{
    const backend *memory = backend_for(device);
    if (source->size_bytes > 0 && needs_segment(policy)) {
        segment made;
        rankrun_status status = memory->publish(source, policy, device, &made);
        return status == RANKRUN_OK ? from_segment(layout, &made, policy, device, result) : status;
    }
    region own = {0};
    rankrun_status status = source->size_bytes > 0 ? memory->allocate(source, device, &own) : RANKRUN_OK;
    return status == RANKRUN_OK ? bundle_adopt(layout, own, policy, device, result) : status;
}

rankrun_status bundle_create(const rankrun_spec *specs, size_t count, rankrun_policy policy, int device,
                             rankrun_bundle **bundle)
{
    device_id place;
    rankrun_status status = check_request(policy, device, bundle, &place);
    if (status != RANKRUN_OK)
        return status;
    if (count > TENSOR_MAX_COUNT)
        return error_set(RANKRUN_E_LIMIT, "a bundle may have %d tensors, not %zu", TENSOR_MAX_COUNT, count);
    if (count > 0 && !specs)
        return error_set(RANKRUN_E_INVALID, "the specs are NULL");

    piece *pieces = calloc(count + 1, sizeof *pieces);
    if (!pieces)
        return error_no_memory();
    scoped(table_free) table layout = {0};
    contents source = {.pieces = pieces};
    status = specs_lay_out(specs, count, &layout, pieces, &source.piece_count);
    if (status == RANKRUN_OK) {
        source.size_bytes = layout.group_bytes[0];
        status = from_contents(&layout, &source, policy, &place, bundle);
    }
    free(pieces);
    return status;
}

static rankrun_status from_checkpoint(table *layout, const checkpoint *file, rankrun_policy policy,
                                      const device_id *device, rankrun_bundle **result)
{
    uint64_t size_bytes = layout->group_bytes[0];
    if (size_bytes == 0)
        return bundle_adopt(layout, (region){0}, policy, device, result);
    scoped(host_draft_close) host_draft draft;
    rankrun_status status = host_draft_open(size_bytes, device_is_host(device) && needs_segment(policy), &draft);
    if (status == RANKRUN_OK)
        status = checkpoint_read(file, layout, &(uint64_t){0}, &(contents){0}, &draft);
    if (status != RANKRUN_OK)
        return status;

    if (!device_is_host(device)) {
        piece whole = {.size_bytes = size_bytes, .memory = draft.base};
        contents upload = {.size_bytes = size_bytes, .pieces = &whole, .piece_count = 1};
        return from_contents(layout, &upload, policy, device, result);
    }
    if (!needs_segment(policy))
        return bundle_adopt(layout, host_draft_keep(&draft), policy, device, result);
    segment made;
    status = host_draft_publish(&draft, policy, &made);
    return status == RANKRUN_OK ? from_segment(layout, &made, policy, device, result) : status;
}

rankrun_status bundle_read(const checkpoint *file, rankrun_policy policy, int device, rankrun_bundle **bundle)
{
    device_id place;
    scoped(table_free) table layout = {0};
    rankrun_status status = check_request(policy, device, bundle, &place);
    if (status == RANKRUN_OK)
        status = table_build(file->tensors, file->tensor_count, NULL, 1, &layout);
    return status == RANKRUN_OK ? from_checkpoint(&layout, file, policy, &place, bundle) : status;
}

rankrun_status bundle_load(const char *path, rankrun_policy policy, int device, rankrun_bundle **bundle)
{
    device_id place;
    rankrun_status status = check_request(policy, device, bundle, &place);
    if (status != RANKRUN_OK)
        return status;
    if (!path)
        return error_set(RANKRUN_E_INVALID, "the path to load is NULL");
    scoped(checkpoint_close) checkpoint file;
    status = checkpoint_open(path, NULL, 0, &file);
    return status == RANKRUN_OK ? bundle_read(&file, policy, device, bundle) : status;
}
