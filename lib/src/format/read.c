/* Reads a checkpoint's tensors into host memory shard by shard, or opens the shards all at once for an upload. */
#include "format/read.h"

#include "base/array.h"
#include "base/error.h"
#include "base/scoped.h"
#include "base/text.h"

static int compare_offsets(const void *left, const void *right)
{
    const piece *a = left, *b = right;
    return (a->offset_bytes > b->offset_bytes) - (a->offset_bytes < b->offset_bytes);
}

static int compare_files(const void *left, const void *right)
{
    const piece *a = left, *b = right;
    return a->file_fd != b->file_fd ? a->file_fd - b->file_fd : compare_offsets(a, b);
}

/* Until its file is open, a piece has the file's index in place of a descriptor. */
static size_t list_pieces(const checkpoint *source, const table *layout, const uint64_t *group_offsets, piece *pieces)
{
    size_t count = 0;
    for (size_t i = 0; i < layout->tensor_count; i++) {
        const table_entry *entry = &layout->entries[i];
        if (entry->owner != i || entry->nbytes == 0 || group_offsets[entry->group] == GROUP_ABSENT)
            continue;
        pieces[count++] = (piece){
            .offset_bytes = group_offsets[entry->group] + entry->offset_bytes,
            .size_bytes = entry->nbytes,
            .file_offset_bytes = source->places[i].offset_bytes,
            .file_fd = (int)source->places[i].file,
        };
    }
    return count;
}

static rankrun_status read_file(const checkpoint *source, piece *pieces, size_t count, contents step, host_draft *draft)
{
    size_t file = (size_t)pieces[0].file_fd;
    scoped_fd fd = -1;
    rankrun_status status = checkpoint_open_file(source, file, &fd);
    if (status != RANKRUN_OK)
        return status;
    for (size_t i = 0; i < count; i++)
        pieces[i].file_fd = fd;
    step.pieces = pieces;
    step.piece_count = count;
    status = host_draft_fill(draft, &step);
    if (status != RANKRUN_OK)
        return error_wrap(status, "%s", text_quote(source->files[file].path).text);
    return checkpoint_verify_file(source, file, fd);
}

rankrun_status checkpoint_read(const checkpoint *source, const table *layout, const uint64_t *group_offsets,
                               const contents *hooks, host_draft *draft)
{
    scoped_free piece *pieces = calloc(layout->tensor_count + 1, sizeof *pieces);
    if (!pieces)
        return error_no_memory();
    size_t count = list_pieces(source, layout, group_offsets, pieces);
    sort_items(pieces, count, sizeof *pieces, compare_files);
    rankrun_status status = RANKRUN_OK;
    for (size_t first = 0, end = 0; status == RANKRUN_OK && first < count; first = end) {
        while (end < count && pieces[end].file_fd == pieces[first].file_fd)
            end++;
        status = read_file(source, pieces + first, end - first, *hooks, draft);
    }
    return status;
}

rankrun_status open_pieces_list(const checkpoint *source, const table *layout, const uint64_t *group_offsets,
                                const contents *others, open_pieces *result)
{
    piece *pieces = calloc(layout->tensor_count + others->piece_count + 1, sizeof *pieces);
    *result = (open_pieces){*others, source, malloc((source->file_count + 1) * sizeof *result->fds)};
    result->all.pieces = pieces;
    for (size_t i = 0; result->fds && i < source->file_count; i++)
        result->fds[i] = -1;
    if (!pieces || !result->fds)
        return error_no_memory();
    size_t count = list_pieces(source, layout, group_offsets, pieces);
    for (piece *part = pieces; part < pieces + count; part++) {
        int *fd = &result->fds[part->file_fd];
        rankrun_status status = *fd >= 0 ? RANKRUN_OK : checkpoint_open_file(source, (size_t)part->file_fd, fd);
        if (status != RANKRUN_OK)
            return status;
        part->file_fd = *fd;
    }
    for (size_t i = 0; i < others->piece_count; i++)
        pieces[count++] = others->pieces[i];
    sort_items(pieces, count, sizeof *pieces, compare_offsets);
    result->all.piece_count = count;
    return RANKRUN_OK;
}

rankrun_status open_pieces_verify(const open_pieces *self)
{
    rankrun_status status = RANKRUN_OK;
    for (size_t i = 0; status == RANKRUN_OK && i < self->source->file_count; i++)
        if (self->fds[i] >= 0)
            status = checkpoint_verify_file(self->source, i, self->fds[i]);
    return status;
}

void open_pieces_close(open_pieces *self)
{
    for (size_t i = 0; self->fds && i < self->source->file_count; i++)
        fd_close(&self->fds[i]);
    free(self->fds);
    free((piece *)self->all.pieces);
}
