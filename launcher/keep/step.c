/* Creates, resizes and seals a step's buffers. */
#include "keep/step.h"

#include <fcntl.h>
#include <sys/mman.h>

rankrun_status step_open(kept_step *self, int rank_count)
{
    *self = (kept_step){RANKRUN_NO_STEP, .buffers = calloc((size_t)rank_count + 1, sizeof *self->buffers)};
    if (!self->buffers)
        return error_no_memory();
    for (; self->buffer_count <= (size_t)rank_count; self->buffer_count++)
        self->buffers[self->buffer_count].fd = -1;
    return RANKRUN_OK;
}

void step_close(kept_step *self)
{
    step_drop_buffers(self);
    free(self->buffers);
    *self = (kept_step){0};
}

void step_drop_buffers(kept_step *self)
{
    for (size_t i = 0; i < self->buffer_count; i++)
        step_buffer_resize(&self->buffers[i], 0);
}

void step_reset(kept_step *self, int64_t number)
{
    if (self->is_restored)
        step_drop_buffers(self);
    *self = (kept_step){number, self->buffers, .buffer_count = self->buffer_count};
}

uint64_t step_size_bytes(const kept_step *self)
{
    uint64_t size_bytes = 0;
    for (size_t i = 0; i < self->buffer_count; i++)
        size_bytes += self->buffers[i].size_bytes;
    return size_bytes;
}

rankrun_status step_buffer_create(step_buffer *self)
{
    if (self->fd < 0)
        self->fd = memfd_create("rankrun-state", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    return self->fd >= 0 ? RANKRUN_OK : error_system("the launcher cannot make a buffer");
}

void step_buffer_measure(step_buffer *self)
{
    off_t end = lseek(self->fd, 0, SEEK_END);
    self->size_bytes = end > 0 ? (uint64_t)end : 0;
    if (self->size_bytes == 0)
        fd_close(&self->fd);
}

rankrun_status step_buffer_resize(step_buffer *self, uint64_t size_bytes)
{
    if (size_bytes == 0) {
        fd_close(&self->fd);
    } else if (size_bytes != self->size_bytes) {
        rankrun_status status = step_buffer_create(self);
        if (status != RANKRUN_OK)
            return status;
        if (!io_size_is_allowed(size_bytes) || ftruncate(self->fd, (off_t)size_bytes) < 0)
            return error_system("the launcher cannot make a buffer of %s", text_bytes(size_bytes).text);
    }
    self->size_bytes = size_bytes;
    return RANKRUN_OK;
}

rankrun_status step_seal(kept_step *self)
{
    bool is_sealed = self->is_restored;
    self->is_restored = true;
    for (size_t i = 0; !is_sealed && i < self->buffer_count; i++) {
        if (self->buffers[i].fd >= 0 && fcntl(self->buffers[i].fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) < 0)
            return error_system("the launcher cannot seal the kept state");
    }
    return RANKRUN_OK;
}
