/* Holds the model's segments, and makes each rank's manifest from them. */
#include "load/depot.h"

#include "base/scoped.h"

rankrun_status depot_open(depot *self, const layout *planned)
{
    *self = (depot){
        .layout = planned,
        .table_fd = -1,
        .segments = calloc(planned->segment_count + 1, sizeof *self->segments),
        .claims = calloc(planned->segment_count + 1, sizeof *self->claims),
        .waiting_ranks = calloc(planned->plan->class_count, sizeof *self->waiting_ranks),
    };
    if (!self->segments || !self->claims || !self->waiting_ranks)
        return error_no_memory();
    for (; self->segment_count < planned->segment_count; self->segment_count++)
        self->segments[self->segment_count].fd = -1;
    return planned->has_model ? table_export(&planned->table, &self->table_fd) : RANKRUN_OK;
}

void depot_close(depot *self)
{
    if (!self->layout)
        return;
    for (size_t i = 0; i < self->segment_count; i++)
        fd_close(&self->segments[i].fd);
    fd_close(&self->table_fd);
    free(self->waiting_ranks);
    free(self->claims);
    free(self->segments);
    *self = (depot){0};
}

static void drop_unclaimed(depot *self, size_t index)
{
    if (self->claims[index] == 0)
        fd_close(&self->segments[index].fd);
}

void depot_begin_attempt(depot *self, bool keep_snapshot)
{
    const layout *planned = self->layout;
    self->missing = 0;
    for (size_t i = 0; i < self->segment_count; i++) {
        bool is_snapshot = (int)i == planned->snapshot_segment;
        if (!is_snapshot)
            fd_close(&self->segments[i].fd);
        self->claims[i] = is_snapshot && keep_snapshot;
        self->missing += self->segments[i].fd < 0;
    }
    for (size_t i = 0; i < planned->plan->class_count; i++) {
        self->waiting_ranks[i] = planned->plan->classes[i].rank_count;
        for (size_t group = 0; group < planned->group_count; group++) {
            int index = layout_grant_of(planned, &planned->plan->classes[i], group).segment;
            if (index != LAYOUT_NO_SEGMENT)
                self->claims[index]++;
        }
    }
}

void depot_store(depot *self, size_t index, segment loaded)
{
    self->segments[index] = loaded;
    self->missing--;
    drop_unclaimed(self, index);
}

segment depot_snapshot(const depot *self)
{
    int index = self->layout->snapshot_segment;
    return index == LAYOUT_NO_SEGMENT ? (segment){.fd = -1} : self->segments[index];
}

uint64_t depot_missing_bytes(const depot *self)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < self->segment_count; i++)
        bytes += self->segments[i].fd < 0 ? self->layout->segments[i].size_bytes : 0;
    return bytes;
}

static int32_t lend_segment(const depot *self, int index, manifest *lent)
{
    if (index == LAYOUT_NO_SEGMENT)
        return GRANT_NO_SEGMENT;
    size_t slot = 0;
    while (slot < lent->segment_count && lent->segments[slot].fd != self->segments[index].fd)
        slot++;
    if (slot == lent->segment_count)
        lent->segments[lent->segment_count++] = self->segments[index];
    return (int32_t)slot;
}

bool depot_send(const depot *self, int local_rank, int socket_fd, message_head head)
{
    const layout *planned = self->layout;
    const plan_class *holder = plan_class_of(planned->plan, local_rank);
    segment segments[LAYOUT_MAX_RANK_SEGMENTS];
    manifest_grant *grants = calloc(planned->group_count + 1, sizeof *grants);
    if (!grants)
        return false;
    /* The descriptors stay the depot's, so this manifest is never closed. */
    manifest lent = {self->table_fd, holder->device, grants, planned->group_count, segments, 0};
    for (size_t group = 0; group < planned->group_count; group++) {
        layout_grant grant = layout_grant_of(planned, holder, group);
        grants[group] = (manifest_grant){grant.offset_bytes, lend_segment(self, grant.segment, &lent), grant.policy};
    }
    bool sent = manifest_send(&lent, socket_fd, head);
    int saved = errno;
    free(grants);
    errno = saved;
    return sent;
}

void depot_release(depot *self, int local_rank)
{
    const layout *planned = self->layout;
    if (--self->waiting_ranks[planned->plan->class_of[local_rank]] > 0)
        return;
    for (size_t group = 0; group < planned->group_count; group++) {
        int index = layout_grant_of(planned, plan_class_of(planned->plan, local_rank), group).segment;
        if (index != LAYOUT_NO_SEGMENT) {
            self->claims[index]--;
            drop_unclaimed(self, (size_t)index);
        }
    }
}
