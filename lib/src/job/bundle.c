/* Opens, looks into and releases bundles. */
#include "job/bundle.h"

#include <pthread.h>
#include <string.h>

#include "base/forks.h"
#include "base/scoped.h"
#include "job/guard.h"
#include "job/load.h"
#include "job/sharing.h"
#include "job/uploads.h"

/* Under process_lock(). */
static LIST_HEAD(, rankrun_bundle) gpu_bundles;

static void close_segments(rankrun_bundle *self)
{
    for (size_t i = 0; i < self->segment_count; i++)
        fd_close(&self->segments[i].fd);
}

/* A forked child can never use GPU memory, so it must not keep any from being freed. */
static void drop_gpu_segments_in_child(void)
{
    for (rankrun_bundle *each = LIST_FIRST(&gpu_bundles); each; each = LIST_NEXT(each, on_gpu))
        close_segments(each);
}

__attribute__((constructor(101))) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, drop_gpu_segments_in_child);
}

static void bundle_free(rankrun_bundle *self)
{
    guard_remove(self);
    sharing_remove(self);
    /* The segments close first, so that in a process with no owner the last detach frees the memory. */
    process_lock();
    if (self->on_gpu.le_prev)
        LIST_REMOVE(self, on_gpu);
    close_segments(self);
    process_unlock();
    for (size_t i = 0; self->groups && i < self->table.group_count; i++) {
        if (self->groups[i].memory.base)
            self->backend->detach(&self->groups[i].memory);
    }
    table_free(&self->table);
    free(self->segments);
    free(self->groups);
    free(self->tensors);
    free(self);
}

/* Takes the table. Returns NULL if memory runs out. */
static rankrun_bundle *bundle_new(table *layout, size_t segment_count, const device_id *device)
{
    rankrun_bundle *self = malloc(sizeof *self);
    if (!self) {
        table_free(layout);
        return NULL;
    }
    *self = (rankrun_bundle){
        .table = *layout,
        .tensors = calloc(layout->tensor_count + 1, sizeof *self->tensors),
        .groups = calloc(layout->group_count + 1, sizeof *self->groups),
        .segments = calloc(segment_count + 1, sizeof *self->segments),
        .backend = backend_for(device),
        .device = *device,
        .sender = -1,
        .references = 1,
    };
    *layout = (table){0};
    if (!self->tensors || !self->groups || !self->segments) {
        bundle_free(self);
        return NULL;
    }
    for (; self->segment_count < segment_count; self->segment_count++)
        self->segments[self->segment_count].fd = -1;
    return self;
}

/* The last step of opening a bundle whose groups are in place, unless `status` says that they are not. */
static rankrun_status bundle_finish(rankrun_bundle *self, rankrun_status status, rankrun_bundle **result)
{
    int ordinal = RANKRUN_CPU;
    if (status == RANKRUN_OK)
        status = self->backend->locate(&self->device, &ordinal);
    if (status == RANKRUN_OK)
        status = sharing_add(self);
    if (status != RANKRUN_OK) {
        bundle_free(self);
        return status;
    }
    bool has_readonly = false;
    for (size_t i = 0; i < self->table.tensor_count; i++) {
        const table_entry *entry = &self->table.entries[i];
        const bundle_group *group = &self->groups[entry->group];
        self->tensors[i] = (rankrun_tensor){
            .name = self->table.names + entry->name_index,
            .data = entry->nbytes > 0 ? (char *)group->memory.base + entry->offset_bytes : NULL,
            .nbytes = entry->nbytes,
            .dtype = entry->dtype,
            .ndim = entry->ndim,
            .shape = self->table.dims + entry->shape_index,
            .policy = group->grant.policy,
            .device = ordinal,
        };
        has_readonly |= group->grant.policy == RANKRUN_READONLY;
    }
    if (has_readonly)
        guard_add(self);
    if (ordinal != RANKRUN_CPU) {
        process_lock();
        LIST_INSERT_HEAD(&gpu_bundles, self, on_gpu);
        process_unlock();
    }
    *result = self;
    return RANKRUN_OK;
}

static rankrun_status attach_group(rankrun_bundle *self, size_t index, const manifest *from)
{
    const manifest_grant *grant = &from->grants[index];
    uint64_t size_bytes = self->table.group_bytes[index];
    self->groups[index].grant = (manifest_grant){.segment = GRANT_NO_SEGMENT, .policy = grant->policy};
    if (size_bytes == 0 || self->groups[index].memory.base)
        return RANKRUN_OK;
    /* Only shared may touch live memory: any other policy would show other ranks' writes. */
    const segment *source = grant->segment == GRANT_NO_SEGMENT ? NULL : &from->segments[grant->segment];
    if (!source || !size_within(grant->offset_bytes, size_bytes, source->info.size_bytes) ||
        (source->info.is_live != 0) != (grant->policy == RANKRUN_SHARED))
        return manifest_damaged();
    return self->backend->attach(source, grant->offset_bytes, size_bytes, grant->policy, &self->device,
                                 &self->groups[index].memory);
}

static void keep_segments(rankrun_bundle *self, manifest *from, bool keep_readonly)
{
    for (size_t i = 0; i < self->table.group_count; i++) {
        manifest_grant grant = from->grants[i];
        bool is_kept = grant.policy == RANKRUN_SHARED || (grant.policy == RANKRUN_READONLY && keep_readonly);
        if (!is_kept || !self->groups[i].memory.base)
            continue;
        segment *source = &from->segments[grant.segment];
        if (grant.policy == RANKRUN_READONLY && memcmp(&source->info.device, &self->device, sizeof self->device) != 0)
            continue; /* it was copied from another GPU */
        self->groups[i].grant = grant;
        if (source->fd >= 0)
            self->segments[grant.segment] = (segment){fd_take(&source->fd), source->info};
    }
}

/* With an `activity` to show its progress in, it does the uploads that the manifest asks for. */
static rankrun_status open_manifest(table *layout, manifest *from, const device_id *device, bool keep_readonly,
                                    rank_activity *activity, rankrun_bundle **result)
{
    size_t most_uploads = activity && !device_is_host(device) ? from->grant_count : 0;
    rankrun_bundle *self = bundle_new(layout, from->segment_count + most_uploads, device);
    if (!self)
        return error_no_memory();
    rankrun_status status = from->grant_count == self->table.group_count ? RANKRUN_OK : manifest_damaged();
    for (size_t i = 0; status == RANKRUN_OK && i < most_uploads; i++)
        status = upload_group(&self->table, from, i, activity, &self->groups[i].memory);
    for (size_t i = 0; status == RANKRUN_OK && i < self->table.group_count; i++)
        status = attach_group(self, i, from);
    if (status == RANKRUN_OK)
        keep_segments(self, from, keep_readonly);
    return bundle_finish(self, status, result);
}

rankrun_status bundle_attach(table *layout, manifest *from, const device_id *device, rankrun_bundle **result)
{
    return open_manifest(layout, from, device, true, NULL, result);
}

rankrun_status bundle_adopt(table *layout, region memory, rankrun_policy policy, const device_id *device,
                            rankrun_bundle **result)
{
    rankrun_bundle *self = bundle_new(layout, 0, device);
    if (!self) {
        if (memory.base)
            backend_for(device)->detach(&memory);
        return error_no_memory();
    }
    self->groups[0] = (bundle_group){.memory = memory, .grant = {.segment = GRANT_NO_SEGMENT, .policy = policy}};
    return bundle_finish(self, RANKRUN_OK, result);
}

rankrun_status bundle_unpack(manifest *from, const device_id *device, rankrun_bundle **result)
{
    table layout;
    rankrun_status status = table_import(from->table_fd, &layout);
    return status == RANKRUN_OK ? open_manifest(&layout, from, device, false, NULL, result) : status;
}

rankrun_status bundle_from_store(message *answer, bool takes_job_rules, rank_activity *activity,
                                 rankrun_bundle **result)
{
    scoped(manifest_close) manifest received = MANIFEST_EMPTY;
    table layout;
    rankrun_status status = manifest_parse(answer, &received);
    if (status == RANKRUN_OK)
        status = table_import(received.table_fd, &layout);
    if (status == RANKRUN_OK)
        status = open_manifest(&layout, &received, &received.device, true, activity, result);
    if (status == RANKRUN_OK) {
        process_lock();
        (*result)->takes_job_rules = takes_job_rules;
        process_unlock();
    }
    return status;
}

size_t bundle_count(const rankrun_bundle *bundle)
{
    return bundle ? bundle->table.tensor_count : 0;
}

const rankrun_tensor *bundle_at(const rankrun_bundle *bundle, size_t index)
{
    return index < bundle_count(bundle) ? &bundle->tensors[index] : NULL;
}

static int compare_name(const void *name, const void *tensor)
{
    return strcmp(name, ((const rankrun_tensor *)tensor)->name);
}

const rankrun_tensor *bundle_find(const rankrun_bundle *bundle, const char *name)
{
    if (!bundle || !name)
        return NULL;
    return bsearch(name, bundle->tensors, bundle->table.tensor_count, sizeof *bundle->tensors, compare_name);
}

int bundle_sender(const rankrun_bundle *bundle)
{
    return bundle ? bundle->sender : -1;
}

void bundle_release(rankrun_bundle *bundle)
{
    if (!bundle)
        return;
    process_lock();
    bool is_last = --bundle->references == 0;
    if (is_last && bundle->cache)
        *bundle->cache = NULL;
    process_unlock();
    if (is_last)
        bundle_free(bundle);
}
