/* Uploads a rank's own groups, from the snapshot or straight from the files. */
#include "job/uploads.h"

#include "base/size.h"
#include "format/export.h"
#include "job/load.h"

/* A large model takes a while, which stall_timeout must not count against the rank. */
static void show_progress(uint64_t more_bytes, void *activity)
{
    (void)more_bytes;
    activity_beat(activity);
}

static rankrun_status make_memory(const load_source *source, manifest *from, size_t group, region *own)
{
    manifest_grant *grant = &from->grants[group];
    if (own && grant->policy != RANKRUN_READONLY)
        return load_private(source, &from->device, own);
    segment made = {.fd = -1};
    /* Once this process has started CUDA, it makes readonly memory without the owner. */
    rankrun_status status = own ? backend_for(&from->device)->locate(&from->device, &(int){0}) : RANKRUN_OK;
    if (status == RANKRUN_OK)
        status = load_segment(source, grant->policy, &from->device, &made);
    if (status == RANKRUN_OK)
        status = manifest_add_segment(from, &made, &grant->segment);
    grant->offset_bytes = 0;
    fd_close(&made.fd);
    return status;
}

static rankrun_status upload_from_files(load_source source, manifest *from, size_t group, region *own)
{
    uint64_t *group_offsets = calloc(from->grant_count, sizeof *group_offsets);
    if (!group_offsets)
        return error_no_memory();
    for (size_t other = 0; other < from->grant_count; other++)
        group_offsets[other] = other == group ? 0 : GROUP_ABSENT;
    size_t list = (size_t)from->grants[group].segment;
    scoped(checkpoint_close) checkpoint files;
    rankrun_status status =
        checkpoint_import(&from->segments[list], from->segment_count - list, source.table->tensor_count, &files);
    source.files = &files;
    source.group_offsets = group_offsets;
    if (status == RANKRUN_OK)
        status = make_memory(&source, from, group, own);
    free(group_offsets);
    return status;
}

rankrun_status upload_group(const table *layout, manifest *from, size_t group, rank_activity *activity, region *own)
{
    manifest_grant grant = from->grants[group];
    uint64_t size_bytes = layout->group_bytes[group];
    if (size_bytes == 0 || grant.segment == GRANT_NO_SEGMENT ||
        !device_is_host(&from->segments[grant.segment].info.device))
        return RANKRUN_OK;
    segment host = from->segments[grant.segment];
    load_source source = {{size_bytes, .progress = show_progress, .context = activity}, .table = layout};
    if (grant.policy == RANKRUN_SHARED || host.info.is_live)
        return manifest_damaged();
    if (host.info.kind == SEGMENT_FILE_LIST)
        return upload_from_files(source, from, group, own);
    if (!size_within(grant.offset_bytes, size_bytes, host.info.size_bytes))
        return manifest_damaged();
    source.contents.pieces = &(piece){0, size_bytes, .file_offset_bytes = grant.offset_bytes, .file_fd = host.fd};
    source.contents.piece_count = 1;
    return make_memory(&source, from, group, own);
}
