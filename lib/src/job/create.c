/* Bundles that a process makes for itself, from specs, a file or a loan. They have one group. */
#include "base/scoped.h"
#include "cuda/cuda.h"
#include "ipc/link.h"
#include "job/bundle.h"
#include "job/load.h"
#include "job/specs.h"

static rankrun_status check_request(rankrun_policy policy, int ordinal, rankrun_bundle **result, device_id *device)
{
    if (!result)
        return error_set(RANKRUN_E_INVALID, "the pointer for the new bundle is NULL");
    *result = NULL;
    if (!policy_is_concrete(policy))
        return error_set(RANKRUN_E_INVALID, "a new bundle's policy must be cow, clone, readonly or shared");
    if (ordinal < RANKRUN_CPU)
        return error_set(RANKRUN_E_INVALID, "%d is not a device; give RANKRUN_CPU or a CUDA ordinal", ordinal);
    /* Until the process has joined the job it cannot reach the GPU owner. The memory would then be its own, and its
     * receivers would lose it when it exits. */
    if (ordinal != RANKRUN_CPU && policy == RANKRUN_SHARED && getenv(LINK_VARIABLE) && !cuda_has_allocator())
        return error_set(RANKRUN_E_INVALID, "a shared GPU bundle belongs to the job; call rankrun_init() first");
    return (ordinal == RANKRUN_CPU ? &host_backend : &cuda_backend)->identify(ordinal, device);
}

/* Takes the table if it succeeds. A shared or readonly bundle lives in a segment, so that it can be sent with no copy.
 */
static rankrun_status make_bundle(table *layout, load_source source, rankrun_policy policy, const device_id *device,
                                  rankrun_bundle **result)
{
    source.contents.size_bytes = layout->group_bytes[0];
    if (source.contents.size_bytes == 0)
        return bundle_adopt(layout, (region){0}, policy, device, result);
    if (policy != RANKRUN_SHARED && policy != RANKRUN_READONLY) {
        region own;
        rankrun_status status = load_private(&source, device, &own);
        return status == RANKRUN_OK ? bundle_adopt(layout, own, policy, device, result) : status;
    }
    segment made;
    rankrun_status status = load_segment(&source, policy, device, &made);
    if (status != RANKRUN_OK)
        return status;
    manifest_grant whole = {.segment = 0, .policy = policy};
    manifest own = {.grants = &whole, .grant_count = 1, .segments = &made, .segment_count = 1};
    status = bundle_attach(layout, &own, device, result);
    fd_close(&made.fd);
    if (status == RANKRUN_OK)
        (*result)->owns_segment = true;
    return status;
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

    scoped_free piece *pieces = calloc(count + 1, sizeof *pieces);
    if (!pieces)
        return error_no_memory();
    scoped(table_free) table layout = {0};
    load_source source = {.contents.pieces = pieces};
    status = specs_lay_out(specs, count, &layout, pieces, &source.contents.piece_count);
    return status == RANKRUN_OK ? make_bundle(&layout, source, policy, &place, bundle) : status;
}

rankrun_status bundle_read(const checkpoint *file, rankrun_policy policy, int device, rankrun_bundle **bundle)
{
    device_id place;
    scoped(table_free) table layout = {0};
    rankrun_status status = check_request(policy, device, bundle, &place);
    if (status == RANKRUN_OK)
        status = table_build(file->tensors, file->tensor_count, NULL, 1, &layout);
    load_source source = {.files = file, .table = &layout, .group_offsets = &(uint64_t){0}};
    return status == RANKRUN_OK ? make_bundle(&layout, source, policy, &place, bundle) : status;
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

rankrun_status bundle_borrow_specs(const loan *from, const rankrun_spec *specs, size_t count, rankrun_bundle **bundle)
{
    segment lent = from->lent;
    if (from->policy == RANKRUN_COW && lent.info.is_live) {
        lent.info.is_live = false;
        lent.info.kind = lent.info.kind == SEGMENT_HOST ? SEGMENT_HOST_LEASED : lent.info.kind;
    }
    scoped(manifest_close) manifest whole;
    rankrun_status status = manifest_open(&whole, 1, 1);
    if (status != RANKRUN_OK)
        return status;
    whole.grants[0] = (manifest_grant){.offset_bytes = from->offset_bytes, .policy = from->policy};
    table layout;
    status = manifest_add_segment(&whole, &lent, &whole.grants[0].segment);
    if (status == RANKRUN_OK)
        status = specs_lay_out(specs, count, &layout, NULL, NULL);
    return status == RANKRUN_OK ? bundle_attach(&layout, &whole, &lent.info.device, bundle) : status;
}

rankrun_status bundle_borrow(const loan *from, rankrun_bundle **bundle)
{
    rankrun_spec bytes = {LOAN_TENSOR, RANKRUN_U8, 1, (int64_t[]){(int64_t)from->size_bytes}, NULL, NULL};
    return bundle_borrow_specs(from, &bytes, 1, bundle);
}
