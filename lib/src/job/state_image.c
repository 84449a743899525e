/* Writes tensors to a memfd in the safetensors format, and maps them from there. */
#include "job/state_image.h"

#include <stdio.h>
#include <sys/stat.h>

#include "base/scoped.h"
#include "job/bundle.h"
#include "job/specs.h"

rankrun_status state_image_plan(const state_source *source, state_image *result)
{
    *result = (state_image){.source = source};
    if (!source)
        return RANKRUN_OK;
    rankrun_status status = specs_lay_out(source->specs, source->count, &result->layout, NULL, NULL);
    if (status != RANKRUN_OK)
        return status;
    scoped_free tensor_info *tensors = table_tensors(&result->layout);
    result->spec_of = calloc(source->count + 1, sizeof *result->spec_of);
    if (!tensors || !result->spec_of)
        return error_no_memory();
    for (size_t i = 0; i < source->count; i++)
        result->spec_of[tensor_find(tensors, source->count, source->specs[i].name)] = i;
    return file_plan_make(tensors, source->count, &result->plan);
}

void state_image_free(state_image *self)
{
    table_free(&self->layout);
    file_plan_free(&self->plan);
    free(memory_take(&self->spec_of));
}

void state_buffer_close(state_buffer *self)
{
    if (self->mapping.base)
        host_draft_close(&self->mapping);
    *self = (state_buffer){0};
}

/* The mapping has room for the state to grow a little, as its header does with the digits of a number. */
static rankrun_status make_writable(state_buffer *self, int fd, uint64_t size_bytes)
{
    struct stat file;
    if (fstat(fd, &file) < 0)
        return error_system("cannot examine the launcher's buffer");
    if (self->mapping.base && self->inode == file.st_ino && size_bytes <= self->mapping.size_bytes &&
        mprotect(self->mapping.base, self->mapping.size_bytes, PROT_READ | PROT_WRITE) == 0)
        return RANKRUN_OK;
    state_buffer_close(self);
    self->inode = file.st_ino;
    return host_draft_map(fd, size_round_up(size_bytes + size_bytes / 16, HUGE_PAGE_BYTES), &self->mapping);
}

/* Lists the tensors that are in host memory as pieces, and has the source fetch the others. */
static rankrun_status fill(const state_image *self, host_draft *file)
{
    const state_source *source = self->source;
    piece *pieces = calloc(self->plan.owner_count + 1, sizeof *pieces);
    if (!pieces)
        return error_no_memory();
    uint64_t offset_bytes = self->plan.header.count;
    size_t count = 0;
    pieces[count++] = (piece){0, offset_bytes, .memory = self->plan.header.items};
    rankrun_status status = RANKRUN_OK;
    for (size_t i = 0; i < self->plan.owner_count && status == RANKRUN_OK; i++) {
        size_t tensor = self->plan.order[i], spec = self->spec_of[tensor];
        uint64_t size_bytes = self->layout.entries[tensor].nbytes;
        if (size_bytes > 0 && source->specs[spec].data)
            pieces[count++] = (piece){offset_bytes, size_bytes, .memory = source->specs[spec].data};
        else if (size_bytes > 0)
            status = source->fetch(source->context, spec, file->base + offset_bytes, size_bytes);
        offset_bytes += size_bytes;
    }
    if (status == RANKRUN_OK)
        status = host_draft_fill(file, &(contents){file->size_bytes, pieces, .piece_count = count});
    free(pieces);
    return status;
}

rankrun_status state_image_write(const state_image *self, int fd, state_buffer *buffer)
{
    rankrun_status status = make_writable(buffer, fd, self->plan.size_bytes);
    if (status != RANKRUN_OK)
        return status;
    status = fill(self, &(host_draft){buffer->mapping.base, self->plan.size_bytes, fd});
    /* No stray pointer of the program's may reach a whole step. */
    mprotect(buffer->mapping.base, buffer->mapping.size_bytes, PROT_READ);
    return status;
}

static rankrun_status lay_out_in_place(const checkpoint *file, table *layout)
{
    uint64_t *offsets = calloc(file->tensor_count + 1, sizeof *offsets);
    if (!offsets)
        return error_no_memory();
    for (size_t i = 0; i < file->tensor_count; i++)
        offsets[i] = file->places[i].offset_bytes;
    rankrun_status status = table_build_at(file->tensors, file->tensor_count, NULL, 1, offsets, layout);
    free(offsets);
    return status;
}

rankrun_status state_image_open(int fd, uint64_t size_bytes, rankrun_bundle **bundle)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    scoped(checkpoint_close) checkpoint file;
    table layout;
    rankrun_status status = checkpoint_open(path, NULL, 0, &file);
    if (status == RANKRUN_OK)
        status = lay_out_in_place(&file, &layout);
    if (status != RANKRUN_OK)
        return status;
    segment image = {fd, {.size_bytes = size_bytes, .kind = SEGMENT_HOST_LEASED}};
    manifest_grant whole = {.segment = 0, .policy = RANKRUN_COW};
    manifest own = {.grants = &whole, .grant_count = 1, .segments = &image, .segment_count = 1};
    return bundle_attach(&layout, &own, &(device_id){0}, bundle);
}
