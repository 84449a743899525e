/* Writes and reads the list of an exported checkpoint: a checkpoint_place for each tensor, then each file's stamp. */
#include "format/export.h"

#include <limits.h>
#include <stdio.h>

#include "base/error.h"
#include "base/io.h"
#include "base/scoped.h"
#include "format/catalog.h"

typedef struct {
    uint64_t device;
    uint64_t inode;
    uint64_t size_bytes;
    int64_t modified_ns;
    char name[NAME_MAX + 1];
} file_stamp;

static rankrun_status export_list(const checkpoint *self, segment *result)
{
    size_t places_bytes = self->tensor_count * sizeof *self->places;
    size_t size_bytes = places_bytes + self->file_count * sizeof(file_stamp);
    scoped_free checkpoint_place *list = calloc(1, size_bytes);
    if (!list)
        return error_no_memory();
    file_stamp *stamps = mempcpy(list, self->places, places_bytes);
    for (size_t i = 0; i < self->file_count; i++) {
        const checkpoint_file *file = &self->files[i];
        stamps[i] = (file_stamp){file->device, file->inode, file->size_bytes, file->modified_ns, ""};
        snprintf(stamps[i].name, sizeof stamps[i].name, "%s", basename(file->path));
    }
    *result = (segment){io_memfd_sealed("rankrun-files", list, size_bytes),
                        {.size_bytes = size_bytes, .kind = SEGMENT_FILE_LIST}};
    return result->fd >= 0 ? RANKRUN_OK : error_system("cannot list the model's files");
}

rankrun_status checkpoint_export(const checkpoint *self, size_t part, segment *result)
{
    if (part == 0)
        return export_list(self, result);
    result->info = (segment_info){.size_bytes = self->files[part - 1].size_bytes, .kind = SEGMENT_FILE};
    return checkpoint_open_file(self, part - 1, &result->fd);
}

static rankrun_status report_damaged(void)
{
    return error_set(RANKRUN_E_INVALID, "the list of the model's files arrived damaged");
}

static rankrun_status read_list(const segment *parts, checkpoint *into)
{
    arena *memory = &into->catalog->memory;
    size_t size_bytes = into->tensor_count * sizeof *into->places + into->file_count * sizeof(file_stamp);
    checkpoint_place *places = arena_allocate(memory, size_bytes);
    checkpoint_file *files = arena_allocate(memory, into->file_count * sizeof *files);
    int *fds = arena_allocate(memory, into->file_count * sizeof *fds);
    if (!places || !files || !fds)
        return error_no_memory();
    if (parts->info.size_bytes != size_bytes || !io_read_at(parts->fd, places, size_bytes, 0))
        return report_damaged();
    for (size_t i = 0; i < into->tensor_count; i++)
        if (places[i].file >= into->file_count)
            return report_damaged();
    file_stamp *stamp = (file_stamp *)(places + into->tensor_count);
    for (size_t i = 0; i < into->file_count; i++, stamp++) {
        stamp->name[NAME_MAX] = '\0';
        files[i] = (checkpoint_file){stamp->name, stamp->device, stamp->inode, stamp->size_bytes, stamp->modified_ns};
        fds[i] = parts[i + 1].fd;
    }
    into->places = places;
    into->files = files;
    into->file_fds = fds;
    return RANKRUN_OK;
}

rankrun_status checkpoint_import(const segment *parts, size_t most_parts, size_t tensor_count, checkpoint *result)
{
    *result = (checkpoint){.tensor_count = tensor_count, .catalog = calloc(1, sizeof(catalog))};
    while (result->file_count + 1 < most_parts && parts[result->file_count + 1].info.kind == SEGMENT_FILE)
        result->file_count++;
    rankrun_status status = result->catalog ? read_list(parts, result) : error_no_memory();
    if (status != RANKRUN_OK)
        checkpoint_close(result);
    return status;
}
