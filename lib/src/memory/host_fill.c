/* Fills host memory fast: a huge page at a time, on several threads. */
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/error.h"
#include "base/parallel.h"
#include "base/size.h"
#include "memory/chunks.h"
#include "memory/host.h"

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23 /* Linux 5.14 */
#endif

enum {
    MAX_THREADS = 8,
    BYTES_PER_THREAD = 8 << 20,
    MAX_RUN_PIECES = 256,
    MAX_PADDING_BYTES = 256
};

typedef struct {
    host_draft *draft;
    chunk_queue chunks;
} fill;

/* MADV_COLLAPSE gives a memfd a huge page whatever shmem_enabled says, if one small page is there to start from. That
 * one is made by writing to `unfilled_bytes`: touching it would make a page table, whose removal interrupts every
 * thread. Where this is refused, one call for all the small pages is the next best; failing that, plain faults do. */
static void provide_pages(const host_draft *draft, uint64_t start_bytes, uint64_t size_bytes, uint64_t unfilled_bytes)
{
    char *start = draft->base + start_bytes;
    bool is_huge = draft->fd >= 0 && size_bytes == HUGE_PAGE_BYTES &&
                   pwrite(draft->fd, "", 1, (off_t)unfilled_bytes) == 1 &&
                   madvise(start, size_bytes, MADV_COLLAPSE) == 0;
    if (!is_huge)
        madvise(start, size_bytes, MADV_POPULATE_WRITE);
}

static rankrun_status fill_chunks(void *context)
{
    fill *self = context;
    rankrun_status status = RANKRUN_OK;
    for (chunk next; status == RANKRUN_OK && chunks_take(&self->chunks, &next);) {
        provide_pages(self->draft, next.offset_bytes, next.size_bytes,
                      size_max(next.offset_bytes, next.pieces[0].offset_bytes));
        status = chunk_read(&self->chunks, &next, self->draft->base + next.offset_bytes);
    }
    chunks_cancel(&self->chunks);
    return status;
}

rankrun_status host_draft_fill(host_draft *self, const contents *source)
{
    contents whole = *source;
    whole.size_bytes = self->size_bytes;
    fill work = {self, chunks_of(&whole)};
    uint64_t thread_count = size_min(chunks_left_bytes(&work.chunks) / BYTES_PER_THREAD, MAX_THREADS);
    return parallel_run(parallel_limit_to_cpus(thread_count), fill_chunks, &work);
}

bool host_write_pieces(int fd, const contents *source)
{
    static const char padding[MAX_PADDING_BYTES];
    for (size_t next = 0; next < source->piece_count;) {
        struct iovec parts[MAX_RUN_PIECES];
        int count = 0;
        uint64_t start_bytes = source->pieces[next].offset_bytes, end_bytes = start_bytes;
        for (; next < source->piece_count && count + 2 <= MAX_RUN_PIECES; next++) {
            const piece *part = &source->pieces[next];
            if (part->offset_bytes - end_bytes > sizeof padding)
                break;
            parts[count++] = (struct iovec){(void *)padding, part->offset_bytes - end_bytes};
            parts[count++] = (struct iovec){(void *)part->memory, part->size_bytes};
            end_bytes = part->offset_bytes + part->size_bytes;
        }
        ssize_t written = TEMP_FAILURE_RETRY(pwritev(fd, parts, count, (off_t)start_bytes));
        if (written != (ssize_t)(end_bytes - start_bytes)) {
            errno = written < 0 ? errno : ENOMEM;
            return false;
        }
    }
    return true;
}
