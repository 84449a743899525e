/* Finds the pieces of each chunk, and reads them with few system calls. */
#include "memory/chunks.h"

#include <sys/uio.h>

#include "base/error.h"
#include "base/io.h"
#include "base/size.h"

enum {
    MAX_RUN_PIECES = 256
};

/* Neighbours in a file, which one system call reads. */
typedef struct {
    struct iovec parts[MAX_RUN_PIECES];
    int count;
    int fd;
    uint64_t offset_bytes;
    uint64_t size_bytes;
} file_run;

static bool run_read(file_run *run)
{
    int count = run->count;
    run->count = 0;
    uint64_t offset_bytes = run->offset_bytes;
    if (count == 0 || preadv(run->fd, run->parts, count, (off_t)offset_bytes) == (ssize_t)run->size_bytes)
        return true;
    for (int i = 0; i < count; i++) { /* a short read: go over it again, part by part */
        if (!io_read_at(run->fd, run->parts[i].iov_base, run->parts[i].iov_len, offset_bytes))
            return false;
        offset_bytes += run->parts[i].iov_len;
    }
    return true;
}

static bool run_add(file_run *run, void *to, uint64_t size_bytes, int fd, uint64_t offset_bytes)
{
    bool follows = run->count > 0 && run->count < MAX_RUN_PIECES && fd == run->fd &&
                   offset_bytes == run->offset_bytes + run->size_bytes;
    if (!follows) {
        if (!run_read(run))
            return false;
        run->fd = fd;
        run->offset_bytes = offset_bytes;
        run->size_bytes = 0;
    }
    run->parts[run->count++] = (struct iovec){to, size_bytes};
    run->size_bytes += size_bytes;
    return true;
}

static size_t first_piece_past(const contents *source, uint64_t offset_bytes)
{
    size_t low = 0, high = source->piece_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (source->pieces[middle].offset_bytes + source->pieces[middle].size_bytes <= offset_bytes)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

chunk_queue chunks_of(const contents *source)
{
    if (source->piece_count == 0)
        return (chunk_queue){.source = source};
    const piece *first = source->pieces, *last = first + source->piece_count - 1;
    return (chunk_queue){source, first->offset_bytes / CHUNK_BYTES * CHUNK_BYTES,
                         last->offset_bytes + last->size_bytes};
}

uint64_t chunks_left_bytes(const chunk_queue *self)
{
    return self->end_bytes - size_min(self->next_offset_bytes, self->end_bytes);
}

bool chunks_take(chunk_queue *self, chunk *taken)
{
    const contents *source = self->source;
    for (uint64_t start_bytes;
         (start_bytes = atomic_fetch_add(&self->next_offset_bytes, CHUNK_BYTES)) < self->end_bytes;) {
        uint64_t end_bytes = size_min(start_bytes + CHUNK_BYTES, source->size_bytes);
        size_t first = first_piece_past(source, start_bytes), end = first;
        while (end < source->piece_count && source->pieces[end].offset_bytes < end_bytes)
            end++;
        *taken = (chunk){start_bytes, end_bytes - start_bytes, source->pieces + first, end - first};
        if (end > first)
            return true;
    }
    return false;
}

void chunks_cancel(chunk_queue *self)
{
    self->next_offset_bytes = self->end_bytes;
}

/* The part of one of its pieces that lies in a chunk, at its offset there. */
static piece clip(const chunk *self, size_t index)
{
    piece part = self->pieces[index];
    uint64_t skip_bytes = self->offset_bytes - size_min(self->offset_bytes, part.offset_bytes);
    part.offset_bytes = part.offset_bytes + skip_bytes - self->offset_bytes;
    part.size_bytes = size_min(part.size_bytes - skip_bytes, self->size_bytes - part.offset_bytes);
    part.memory = part.memory ? (const char *)part.memory + skip_bytes : NULL;
    part.file_offset_bytes += skip_bytes;
    return part;
}

static rankrun_status report_unread(void)
{
    if (errno == ENODATA)
        return error_set(RANKRUN_E_INVALID, "the file was cut short while it was being read");
    return error_system("cannot read the tensors");
}

rankrun_status chunk_read(const chunk_queue *from, const chunk *self, char *to)
{
    uint64_t copied_bytes = 0;
    file_run run;
    run.count = 0;
    run.offset_bytes = 0;
    for (size_t i = 0; i < self->piece_count; i++) {
        piece part = clip(self, i);
        if (part.memory)
            memcpy(to + part.offset_bytes, part.memory, part.size_bytes);
        else if (!run_add(&run, to + part.offset_bytes, part.size_bytes, part.file_fd, part.file_offset_bytes))
            return report_unread();
        copied_bytes += part.size_bytes;
    }
    if (!run_read(&run))
        return report_unread();
    if (from->source->progress)
        from->source->progress(copied_bytes, from->source->context);
    return RANKRUN_OK;
}

void chunk_clear_gaps(const chunk *self, char *to)
{
    uint64_t done_bytes = 0;
    for (size_t i = 0; i < self->piece_count; i++) {
        piece part = clip(self, i);
        memset(to + done_bytes, 0, part.offset_bytes - done_bytes);
        done_bytes = part.offset_bytes + part.size_bytes;
    }
    memset(to + done_bytes, 0, self->size_bytes - done_bytes);
}
