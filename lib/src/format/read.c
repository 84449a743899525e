/* Reads a checkpoint's tensors into host memory, shard by shard. */
#include "format/read.h"

#include "base/array.h"
#include "base/error.h"
#include "base/scoped.h"
#include "base/text.h"

/* Until its file is open, a piece has the file's index in place of a descriptor. */
static int compare_pieces(const void *left, const void *right)
{
    const piece *a = left, *b = right;
    if (a->file_fd != b->file_fd)
        return a->file_fd < b->file_fd ? -1 : 1;
    return (a->offset_bytes > b->offset_bytes) - (a->offset_bytes < b->offset_bytes);
}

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
    sort_items(pieces, count, sizeof *pieces, compare_pieces);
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
    rankrun_status status = RANKRUN_OK;
    for (size_t first = 0, end = 0; status == RANKRUN_OK && first < count; first = end) {
        while (end < count && pieces[end].file_fd == pieces[first].file_fd)
            end++;
        status = read_file(source, pieces + first, end - first, *hooks, draft);
    }
    return status;
}
