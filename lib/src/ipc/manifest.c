/* Sends and parses manifests. */
#include "ipc/manifest.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>

#include "base/scoped.h"
#include "base/tensor.h"

/* The grants follow, then each segment's description. The descriptors are the table's, then the segments'. */
typedef struct {
    message_head head;
    uint32_t grant_count;
    uint32_t segment_count;
    device_id device;
} manifest_head;

static size_t wire_bytes(size_t grant_count, size_t segment_count)
{
    return sizeof(manifest_head) + grant_count * sizeof(manifest_grant) + segment_count * sizeof(segment_info);
}

rankrun_status manifest_open(manifest *self, size_t grant_count, size_t most_segments)
{
    *self = MANIFEST_EMPTY;
    self->grants = calloc(grant_count + 1, sizeof *self->grants);
    self->segments = calloc(most_segments + 1, sizeof *self->segments);
    self->grant_count = grant_count;
    return self->grants && self->segments ? RANKRUN_OK : error_no_memory();
}

rankrun_status manifest_add_segment(manifest *self, const segment *original, int32_t *index)
{
    int copy = fcntl(original->fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return error_system("cannot pass the tensors' memory on");
    *index = (int32_t)self->segment_count;
    self->segments[self->segment_count++] = (segment){copy, original->info};
    return RANKRUN_OK;
}

bool manifest_send(const manifest *self, int socket_fd, message_head head)
{
    if (self->segment_count > MANIFEST_MAX_SEGMENTS) {
        errno = EMSGSIZE;
        return false;
    }
    size_t size_bytes = wire_bytes(self->grant_count, self->segment_count);
    manifest_head *wire = malloc(size_bytes);
    if (!wire)
        return false;
    *wire = (manifest_head){head, (uint32_t)self->grant_count, (uint32_t)self->segment_count, self->device};
    segment_info *infos = mempcpy(wire + 1, self->grants, self->grant_count * sizeof *self->grants);
    fd_list fds = {.fds = {self->table_fd}, .count = 1};
    for (size_t i = 0; i < self->segment_count; i++) {
        infos[i] = self->segments[i].info;
        fds.fds[fds.count++] = self->segments[i].fd;
    }
    bool sent = socket_send(socket_fd, wire, size_bytes, &fds, MSG_DONTWAIT);
    int saved = errno;
    free(wire);
    errno = saved;
    return sent;
}

static bool grants_are_sound(const manifest *self)
{
    for (size_t i = 0; i < self->grant_count; i++) {
        const manifest_grant *grant = &self->grants[i];
        if (!policy_is_concrete(grant->policy) || grant->segment < GRANT_NO_SEGMENT ||
            grant->segment >= (int32_t)self->segment_count)
            return false;
    }
    return true;
}

rankrun_status manifest_parse(message *from, manifest *result)
{
    *result = MANIFEST_EMPTY;
    const manifest_head *wire = (const manifest_head *)from->head;
    if (from->size_bytes < sizeof *wire || from->size_bytes != wire_bytes(wire->grant_count, wire->segment_count) ||
        from->fds.count != (size_t)wire->segment_count + 1)
        return manifest_damaged();
    size_t most_uploads = device_is_host(&wire->device) ? 0 : wire->grant_count; /* see job/uploads.h */
    rankrun_status status = manifest_open(result, wire->grant_count, wire->segment_count + most_uploads);
    if (status != RANKRUN_OK)
        return status;
    const manifest_grant *grants = (const manifest_grant *)(wire + 1);
    const segment_info *infos = (const segment_info *)(grants + wire->grant_count);
    memcpy(result->grants, grants, wire->grant_count * sizeof *grants);
    result->device = wire->device;
    result->table_fd = fd_take(&from->fds.fds[0]);
    for (size_t i = 0; i < wire->segment_count; i++)
        result->segments[result->segment_count++] = (segment){fd_take(&from->fds.fds[i + 1]), infos[i]};
    return grants_are_sound(result) ? RANKRUN_OK : manifest_damaged();
}

void manifest_close(manifest *self)
{
    fd_close(&self->table_fd);
    for (size_t i = 0; i < self->segment_count; i++)
        fd_close(&self->segments[i].fd);
    free(self->grants);
    free(self->segments);
    *self = MANIFEST_EMPTY;
}
