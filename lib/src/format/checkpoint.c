/* Opens a model on disk: finds its files, reads their headers into a catalog, and resolves ties. */
#include "format/checkpoint.h"

#include <fcntl.h>
#include <string.h>

#include "base/error.h"
#include "base/scoped.h"
#include "base/size.h"
#include "base/text.h"
#include "format/files.h"
#include "format/header.h"
#include "format/locate.h"
#include "format/shards.h"
#include "format/ties.h"

static rankrun_status read_headers(catalog *into, const char *path, size_t folder_length)
{
    scoped_fd fd = -1;
    bool is_json;
    rankrun_status status = file_open(path, &into->root, &fd);
    if (status == RANKRUN_OK)
        status = file_classify(&into->root, fd, &is_json);
    if (status != RANKRUN_OK)
        return status;
    if (is_json)
        return shards_read(into, &into->root, fd, folder_length);
    status = header_read(into, &into->root, fd);
    return status == RANKRUN_OK ? catalog_sort(into) : status;
}

static rankrun_status fill_catalog(catalog *into, const char *request)
{
    model_location found;
    rankrun_status status = locate_model(request, &found);
    if (status != RANKRUN_OK)
        return error_wrap(status, "model %s", text_quote(request).text);
    const char *path = arena_copy(&into->memory, found.path.text, strlen(found.path.text));
    into->request = arena_copy(&into->memory, request, strlen(request));
    if (!path || !into->request)
        return error_no_memory();
    status = read_headers(into, path, found.folder_length);
    return status == RANKRUN_OK ? status : error_wrap(status, "model %s", text_quote(path).text);
}

static rankrun_status build_checkpoint(catalog *from, checkpoint *result)
{
    const catalog_entry *entries = from->entries.items;
    size_t count = from->entries.count;
    tensor_info *tensors = arena_allocate(&from->memory, count * sizeof *tensors);
    checkpoint_place *places = arena_allocate(&from->memory, count * sizeof *places);
    if (!tensors || !places)
        return error_no_memory();
    uint64_t data_bytes = 0;
    for (size_t i = 0; i < count; i++) {
        tensors[i] = entries[i].tensor;
        places[i] = entries[i].place;
        if (tensors[i].owner == i && !size_add(data_bytes, tensors[i].nbytes, &data_bytes))
            return error_set(RANKRUN_E_LIMIT, "model %s is too large for any memory", text_quote(from->request).text);
    }
    *result = (checkpoint){.tensors = tensors,
                           .places = places,
                           .tensor_count = count,
                           .files = from->files.items,
                           .file_count = from->files.count,
                           .data_bytes = data_bytes,
                           .warning = from->warning,
                           .failed_tie = -1,
                           .catalog = from};
    return RANKRUN_OK;
}

rankrun_status checkpoint_open(const char *path, const checkpoint_tie *ties, size_t tie_count, checkpoint *result)
{
    *result = (checkpoint){.failed_tie = -1};
    if (!path || !path[0])
        return error_set(RANKRUN_E_INVALID, "the model's path is empty");
    catalog *contents = result->catalog = calloc(1, sizeof *contents);
    if (!contents)
        return error_no_memory();

    long failed_tie = -1;
    rankrun_status status = fill_catalog(contents, path);
    if (status == RANKRUN_OK)
        status = ties_resolve(contents, ties, tie_count, &failed_tie);
    if (status == RANKRUN_OK)
        status = build_checkpoint(contents, result);
    array_free(&contents->entries);
    array_free(&contents->metadata);
    if (status != RANKRUN_OK)
        checkpoint_close(result);
    result->failed_tie = failed_tie;
    return status;
}

static rankrun_status reopen(const checkpoint *self, size_t index, int *fd)
{
    if (!self->file_fds)
        return file_open(self->files[index].path, &(checkpoint_file){0}, fd);
    *fd = fcntl(self->file_fds[index], F_DUPFD_CLOEXEC, 0);
    return *fd >= 0 ? RANKRUN_OK : error_system("cannot open it");
}

rankrun_status checkpoint_open_file(const checkpoint *self, size_t index, int *fd)
{
    scoped_fd opened = -1;
    rankrun_status status = reopen(self, index, &opened);
    if (status != RANKRUN_OK)
        return error_wrap(status, "model %s", text_quote(self->files[index].path).text);
    status = checkpoint_verify_file(self, index, opened);
    if (status == RANKRUN_OK)
        *fd = fd_take(&opened);
    return status;
}

rankrun_status checkpoint_verify_file(const checkpoint *self, size_t index, int fd)
{
    const checkpoint_file *file = &self->files[index];
    errno = 0;
    if (file_is_unchanged(file, fd))
        return RANKRUN_OK;
    if (errno != 0)
        return error_system("cannot examine model %s", text_quote(file->path).text);
    return error_set(RANKRUN_E_INVALID, "model %s changed while it was being loaded; try again once it is written",
                     text_quote(file->path).text);
}

bool checkpoint_is_current(const checkpoint *self)
{
    model_location found;
    if (!self->catalog || locate_model(self->catalog->request, &found) != RANKRUN_OK)
        return false;
    bool current =
        strcmp(found.path.text, self->catalog->root.path) == 0 && file_is_unchanged(&self->catalog->root, -1);
    for (size_t i = 0; i < self->file_count && current; i++)
        current = file_is_unchanged(&self->files[i], -1);
    return current;
}

void checkpoint_close(checkpoint *self)
{
    if (self->bundle_fd > 0)
        close(self->bundle_fd);
    if (self->catalog) {
        array_free(&self->catalog->files);
        arena_free(&self->catalog->memory);
        free(self->catalog);
    }
    *self = (checkpoint){0};
}
