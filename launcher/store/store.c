/* Holds each bundle's segments, counts who may still ask for them, and makes the ranks' manifests. */
#include "store/store.h"

#include <string.h>

#include "launcher_api/base.h"

typedef struct {
    segment memory; /* its descriptor is -1 while it is missing, and once it has been closed */
    bool is_missing;
    size_t references; /* one for each grant of it to a rank that may still ask, and one if it outlives a restart */
} stored_segment;

struct store_entry {
    store_entry *next;
    const char *name;
    const layout *layout;
    store_lifetime lifetime;
    int table_fd;
    size_t missing_count;
    bool *has_released; /* for each local rank */
    int unreleased_count;
    size_t segment_count;
    stored_segment segments[];
};

static void remove_entry(store_entry **link)
{
    store_entry *entry = *link;
    *link = entry->next;
    for (size_t i = 0; i < entry->segment_count; i++)
        fd_close(&entry->segments[i].memory.fd);
    fd_close(&entry->table_fd);
    free(entry->has_released);
    free(entry);
}

/* Only the snapshot is sure to be as it was made, so no other segment serves two attempts. */
static void begin_attempt(store_entry *entry)
{
    const layout *laid = entry->layout;
    const plan *planned = laid->plan;
    entry->missing_count = 0;
    entry->unreleased_count = planned->local_size;
    for (size_t i = 0; i < entry->segment_count; i++) {
        stored_segment *each = &entry->segments[i];
        bool is_snapshot = (int)i == laid->snapshot_segment;
        if (!is_snapshot)
            fd_close(&each->memory.fd);
        each->references = is_snapshot && entry->lifetime == STORE_FOR_JOB;
        each->is_missing = each->memory.fd < 0;
        entry->missing_count += each->is_missing;
    }
    memset(entry->has_released, 0, (size_t)planned->local_size * sizeof *entry->has_released);
    for (size_t i = 0; i < planned->class_count; i++) {
        for (size_t group = 0; group < laid->group_count; group++) {
            layout_grant grant = layout_grant_of(laid, &planned->classes[i], group);
            for (int index = grant.segment; index < grant.segment + grant.segment_count; index++)
                entry->segments[index].references += (size_t)planned->classes[i].rank_count;
        }
    }
}

rankrun_status store_add(store *self, const char *name, const layout *laid, store_lifetime lifetime)
{
    store_entry *entry = malloc(sizeof *entry + laid->segment_count * sizeof *entry->segments);
    if (!entry)
        return error_no_memory();
    *entry = (store_entry){
        .next = self->first,
        .name = name,
        .layout = laid,
        .lifetime = lifetime,
        .table_fd = -1,
        .has_released = calloc((size_t)laid->plan->local_size, sizeof *entry->has_released),
        .segment_count = laid->segment_count,
    };
    for (size_t i = 0; i < entry->segment_count; i++)
        entry->segments[i] = (stored_segment){.memory.fd = -1};
    rankrun_status status = entry->has_released ? table_export(&laid->table, &entry->table_fd) : error_no_memory();
    self->first = entry;
    if (status == RANKRUN_OK)
        begin_attempt(entry);
    else
        remove_entry(&self->first);
    return status;
}

store_entry *store_find(const store *self, const char *name)
{
    store_entry *entry = self->first;
    while (entry && strcmp(entry->name, name) != 0)
        entry = entry->next;
    return entry;
}

void store_remove(store *self, const char *name)
{
    store_entry *entry = store_find(self, name), **link = &self->first;
    while (*link != entry)
        link = &(*link)->next;
    if (entry)
        remove_entry(link);
}

void store_restart(store *self, bool is_last_attempt)
{
    for (store_entry **link = &self->first, *entry; (entry = *link);) {
        if (entry->lifetime == STORE_FOR_ATTEMPT) {
            remove_entry(link);
            continue;
        }
        if (is_last_attempt)
            entry->lifetime = STORE_FOR_ATTEMPT;
        begin_attempt(entry);
        link = &entry->next;
    }
}

void store_release_all(store *self, int local_rank)
{
    for (store_entry *entry = self->first; entry; entry = entry->next)
        store_release(entry, local_rank);
}

void store_close(store *self)
{
    while (self->first)
        remove_entry(&self->first);
}

rankrun_status store_put(store_entry *entry, size_t index, segment made)
{
    if (index >= entry->segment_count || !entry->segments[index].is_missing) {
        close(made.fd);
        return protocol_mismatch();
    }
    stored_segment *target = &entry->segments[index];
    target->memory = made;
    target->is_missing = false;
    entry->missing_count--;
    if (target->references == 0)
        fd_close(&target->memory.fd);
    return RANKRUN_OK;
}

uint64_t store_missing_bytes(const store_entry *entry)
{
    uint64_t missing_bytes = 0;
    for (size_t i = 0; i < entry->segment_count; i++)
        missing_bytes += entry->segments[i].is_missing ? entry->layout->segments[i].size_bytes : 0;
    return missing_bytes;
}

bool store_is_whole(const store_entry *entry)
{
    return entry->missing_count == 0;
}

segment store_snapshot(const store_entry *entry)
{
    int index = entry->layout->snapshot_segment;
    return index == LAYOUT_NO_SEGMENT ? (segment){.fd = -1} : entry->segments[index].memory;
}

bool store_can_send(const store_entry *entry, int local_rank)
{
    return store_is_whole(entry) && !entry->has_released[local_rank];
}

bool store_was_released(const store_entry *entry, int local_rank)
{
    return entry->has_released[local_rank];
}

bool store_is_spent(const store_entry *entry)
{
    return store_is_whole(entry) && entry->unreleased_count == 0;
}

bool store_needs_upload(const store_entry *entry, int local_rank)
{
    const layout *laid = entry->layout;
    const plan_class *holder = plan_class_of(laid->plan, local_rank);
    for (size_t group = 0; group < laid->group_count; group++)
        if (layout_is_upload(laid, holder, layout_grant_of(laid, holder, group)))
            return true;
    return false;
}

/* Lists a grant's segments in the manifest, unless they are there already, and returns the first one's index there. */
static int32_t list_segments(const store_entry *entry, layout_grant grant, manifest *sent)
{
    if (grant.segment == LAYOUT_NO_SEGMENT)
        return GRANT_NO_SEGMENT;
    const stored_segment *wanted = &entry->segments[grant.segment];
    for (size_t slot = 0; slot < sent->segment_count; slot++)
        if (sent->segments[slot].fd == wanted->memory.fd)
            return (int32_t)slot;
    for (int i = 0; i < grant.segment_count; i++)
        sent->segments[sent->segment_count++] = wanted[i].memory;
    return (int32_t)sent->segment_count - grant.segment_count;
}

bool store_send(const store_entry *entry, int local_rank, int socket_fd, message_head head)
{
    const layout *laid = entry->layout;
    const plan_class *holder = plan_class_of(laid->plan, local_rank);
    segment segments[LAYOUT_MAX_RANK_SEGMENTS];
    manifest_grant *grants = calloc(laid->group_count + 1, sizeof *grants);
    if (!grants)
        return false;
    /* The descriptors stay the store's, so this manifest is never closed. */
    manifest sent = {entry->table_fd, holder->device, grants, laid->group_count, segments, 0};
    for (size_t group = 0; group < laid->group_count; group++) {
        layout_grant grant = layout_grant_of(laid, holder, group);
        grants[group] = (manifest_grant){grant.offset_bytes, list_segments(entry, grant, &sent), grant.policy};
    }
    bool is_sent = manifest_send(&sent, socket_fd, head);
    int saved = errno;
    free(grants);
    errno = saved;
    return is_sent;
}

void store_release(store_entry *entry, int local_rank)
{
    const layout *laid = entry->layout;
    if (entry->has_released[local_rank])
        return;
    entry->has_released[local_rank] = true;
    if (--entry->unreleased_count == 0 && entry->lifetime == STORE_FOR_ATTEMPT)
        fd_close(&entry->table_fd);
    for (size_t group = 0; group < laid->group_count; group++) {
        layout_grant grant = layout_grant_of(laid, plan_class_of(laid->plan, local_rank), group);
        for (int index = grant.segment; index < grant.segment + grant.segment_count; index++)
            if (--entry->segments[index].references == 0)
                fd_close(&entry->segments[index].memory.fd);
    }
}
