/* Plans and lays out a published bundle as the job's model is, but under rules of its own. */
#include "store/publication.h"

#include <string.h>

static rankrun_status read_request(publication *self, const message_head *request, size_t size_bytes, fd_list *fds)
{
    const char *name = protocol_read_name(request, size_bytes);
    if (!name || fds->count != 2 || !io_memfd_is_sound(fds->fds[1], 0, true))
        return protocol_mismatch();
    self->request = malloc(size_bytes);
    if (!self->request)
        return error_no_memory();
    memcpy(self->request, request, size_bytes);
    self->request_bytes = size_bytes;
    self->name = (const char *)(self->request + 1);
    int table_fd = fd_take(&fds->fds[0]);
    return checkpoint_from_bundle(table_fd, fd_take(&fds->fds[1]), &self->source);
}

static rankrun_status derive_settings(publication *self, const publication_job *job)
{
    int32_t flags = self->request->value;
    const char *policies = self->name + strlen(self->name) + 1, *end = (char *)self->request + self->request_bytes;
    config *settings = &self->settings;
    rankrun_status status = config_derive(job->plan->settings, policies, (size_t)(end - policies),
                                          !(flags & RANKRUN_NO_JOB_POLICIES), settings);
    self->lifetime = flags & RANKRUN_REUSE && job->may_restart ? STORE_FOR_JOB : STORE_FOR_ATTEMPT;
    settings->max_restarts.value = self->lifetime == STORE_FOR_JOB; /* for which the snapshot has every tensor */
    settings->ranks.value = job->plan->local_size;
    if (flags & RANKRUN_ON_HOST && job->plan->gpu_count > 0) {
        settings->device.value = DEVICE_CPU;
        settings->bind.value = BIND_NONE; /* a binding may follow the GPUs */
        settings->rank_setting_count = 0;
    }
    return status;
}

/* The first fault becomes this thread's last error, with the status that it stands for. */
static rankrun_status lay_out(publication *self, const publication_job *job)
{
    static faults found;
    found.count = 0;
    rankrun_status status = plan_make(&self->settings, job->host, job->plan->place, &self->plan, &found);
    if (status == RANKRUN_OK && found.count == 0)
        status = layout_make(&self->plan, &self->source, job->host, &self->layout, &found);
    if (found.count == 0)
        return status;
    return error_set(self->layout.exceeds_memory ? RANKRUN_E_LIMIT : RANKRUN_E_INVALID, "%s", found.messages[0]);
}

rankrun_status publication_make(const publication_job *job, const message_head *request, size_t size_bytes,
                                fd_list *fds, publication **result)
{
    publication *self = calloc(1, sizeof *self);
    if (!self)
        return error_no_memory();
    rankrun_status status = read_request(self, request, size_bytes, fds);
    if (status == RANKRUN_OK)
        status = derive_settings(self, job);
    if (status == RANKRUN_OK)
        status = lay_out(self, job);
    if (status == RANKRUN_OK)
        *result = self;
    else
        publication_free(self);
    return status;
}

void publication_free(publication *self)
{
    layout_free(&self->layout);
    plan_free(&self->plan);
    config_free(&self->settings);
    checkpoint_close(&self->source);
    free(self->request);
    free(self);
}

void publication_end_load(publication *self, rankrun_status status)
{
    if (status != RANKRUN_OK) {
        self->failure = protocol_error(status);
        for (int rank = 0; rank < self->plan.local_size; rank++)
            store_release(self->entry, rank);
    }
    /* A later attempt needs either the snapshot or the source. */
    if (store_snapshot(self->entry).fd >= 0 || self->lifetime == STORE_FOR_ATTEMPT)
        checkpoint_close(&self->source);
    if (self->lifetime == STORE_FOR_ATTEMPT)
        table_free(&self->layout.table);
}

/* A table of one group, for the source if that is still open, and otherwise for the snapshot. */
static rankrun_status export_table(const publication *self, int *table_fd)
{
    const layout *laid = &self->layout;
    size_t count = laid->table.tensor_count;
    scoped_free tensor_info *tensors = table_tensors(&laid->table);
    uint64_t *offsets = tensors ? calloc(count + 1, sizeof *offsets) : NULL;
    if (!offsets)
        return error_no_memory();
    for (size_t i = 0; i < count; i++)
        offsets[i] = self->source.places ? self->source.places[i].offset_bytes : layout_snapshot_offset(laid, i);
    scoped(table_free) table whole = {0};
    rankrun_status status = table_build_at(tensors, count, NULL, 1, offsets, &whole);
    free(offsets);
    return status == RANKRUN_OK ? table_export(&whole, table_fd) : status;
}

rankrun_status publication_send(const publication *self, int socket_fd)
{
    scoped_fd table_fd = -1;
    rankrun_status status = export_table(self, &table_fd);
    fd_list fds = {{table_fd, self->source.bundle_fd > 0 ? self->source.bundle_fd : store_snapshot(self->entry).fd}, 2};
    if (status == RANKRUN_OK && !in_flight_send(socket_fd, self->request, self->request_bytes, &fds, 0))
        return error_system("cannot keep %s for the next attempt", text_quote(self->name).text);
    return status;
}
