/* Writes tensors as a safetensors file. */
#include "format/save.h"

#include "base/arena.h"
#include "base/error.h"
#include "base/io.h"
#include "base/scoped.h"
#include "base/size.h"
#include "base/text.h"
#include "format/compose.h"
#include "format/hub.h"
#include "format/replace.h"

/* Small tensors, and those that are not in host memory, are written through a buffer of this size. */
#define STAGE_BYTES (4 * MIB)
#define SMALL_TENSOR_BYTES (64 * KIB)

typedef struct {
    const save_source *source;
    arena memory;
    file_plan plan;
    char *stage;
    size_t staged_bytes;
} writer;

static rankrun_status write_bytes(int fd, const void *data, size_t size_bytes)
{
    return io_write_all(fd, data, size_bytes) ? RANKRUN_OK : error_system("cannot write it");
}

static rankrun_status flush_stage(writer *self, int fd)
{
    size_t size_bytes = self->staged_bytes;
    self->staged_bytes = 0;
    return write_bytes(fd, self->stage, size_bytes);
}

static rankrun_status write_tensor(writer *self, int fd, const rankrun_tensor *view)
{
    rankrun_status status = RANKRUN_OK;
    if (view->device == RANKRUN_CPU && view->nbytes > SMALL_TENSOR_BYTES) {
        status = flush_stage(self, fd);
        return status == RANKRUN_OK ? write_bytes(fd, view->data, view->nbytes) : status;
    }
    for (size_t done = 0; done < view->nbytes && status == RANKRUN_OK;) {
        size_t part_bytes = size_min(view->nbytes - done, STAGE_BYTES - self->staged_bytes);
        status = self->source->read(self->stage + self->staged_bytes, (const char *)view->data + done, part_bytes);
        done += part_bytes;
        self->staged_bytes += part_bytes;
        if (status == RANKRUN_OK && self->staged_bytes == STAGE_BYTES)
            status = flush_stage(self, fd);
    }
    return status;
}

static rankrun_status write_file(writer *self, const char *path)
{
    uint64_t file_bytes = self->plan.size_bytes;
    if (!io_size_is_allowed(file_bytes))
        return error_system("cannot write %s", text_bytes(file_bytes).text);
    self->stage = arena_allocate(&self->memory, STAGE_BYTES);
    if (!self->stage)
        return error_no_memory();
    scoped(replacement_close) replacement file;
    rankrun_status status = replacement_open(&file, path);
    if (status == RANKRUN_OK)
        status = write_bytes(file.fd, self->plan.header.items, self->plan.header.count);
    for (size_t i = 0; i < self->plan.owner_count && status == RANKRUN_OK; i++)
        status = write_tensor(self, file.fd, &self->source->views[self->plan.order[i]]);
    if (status == RANKRUN_OK)
        status = flush_stage(self, file.fd);
    return status == RANKRUN_OK ? replacement_commit(&file) : status;
}

rankrun_status save_safetensors(const save_source *source, const char *path)
{
    if (!path || !path[0])
        return error_set(RANKRUN_E_INVALID, "the path to save to is empty");
    if (hub_id_of(path))
        return error_set(RANKRUN_E_INVALID, "cannot save into the hub cache as %s; name a file", text_quote(path).text);
    writer self = {.source = source};
    rankrun_status status = file_plan_make(source->tensors, source->count, &self.plan);
    if (status == RANKRUN_OK)
        status = write_file(&self, path);
    file_plan_free(&self.plan);
    arena_free(&self.memory);
    return status == RANKRUN_OK ? status : error_wrap(status, "cannot save %s", text_quote(path).text);
}
