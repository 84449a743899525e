/* Makes a checkpoint from a bundle's table. Its one file is the bundle's segment, by its name under /proc. */
#include "format/from_bundle.h"

#include <string.h>

#include "base/error.h"
#include "base/scoped.h"
#include "format/catalog.h"
#include "format/files.h"
#include "format/table.h"

static rankrun_status describe_segment(catalog *into, int data_fd)
{
    into->request = arena_format(&into->memory, "/proc/self/fd/%d", data_fd);
    scoped_fd reopened = -1;
    return into->request ? file_open(into->request, &into->root, &reopened) : error_no_memory();
}

static rankrun_status copy_tensors(const table *source, checkpoint *result)
{
    arena *memory = &result->catalog->memory;
    tensor_info *tensors = arena_allocate(memory, source->tensor_count * sizeof *tensors);
    checkpoint_place *places = arena_allocate(memory, source->tensor_count * sizeof *places);
    if (!tensors || !places)
        return error_no_memory();
    for (size_t i = 0; i < source->tensor_count; i++) {
        tensor_info *tensor = &tensors[i];
        *tensor = table_tensor(source, i);
        size_t shape_bytes = (size_t)tensor->ndim * sizeof *tensor->shape;
        int64_t *shape = arena_allocate(memory, shape_bytes);
        tensor->name = arena_copy(memory, tensor->name, strlen(tensor->name));
        if (!shape || !tensor->name)
            return error_no_memory();
        tensor->shape = memcpy(shape, tensor->shape, shape_bytes);
        places[i].offset_bytes = source->entries[i].offset_bytes;
        result->data_bytes += tensor->owner == i ? tensor->nbytes : 0;
    }
    result->tensors = tensors;
    result->places = places;
    result->tensor_count = source->tensor_count;
    return RANKRUN_OK;
}

rankrun_status checkpoint_from_bundle(int table_fd, int data_fd, checkpoint *result)
{
    scoped(table_free) table source = {0};
    rankrun_status status = table_import(table_fd, &source);
    close(table_fd);
    catalog *contents = calloc(1, sizeof *contents);
    *result = (checkpoint){.failed_tie = -1, .catalog = contents, .bundle_fd = data_fd};
    if (status == RANKRUN_OK)
        status = contents ? describe_segment(contents, data_fd) : error_no_memory();
    if (status == RANKRUN_OK && source.tensor_count > 0 &&
        (source.group_count != 1 || source.group_bytes[0] > contents->root.size_bytes))
        status = error_set(RANKRUN_E_INVALID, "the bundle's table does not match its memory");
    if (status == RANKRUN_OK)
        status = copy_tensors(&source, result);
    if (status != RANKRUN_OK) {
        checkpoint_close(result);
        return status;
    }
    result->files = &contents->root;
    result->file_count = 1;
    return RANKRUN_OK;
}
