/* Fills host memory fast: a huge page at a time, on several threads. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/error.h"
#include "base/io.h"
#include "base/size.h"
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
    const contents *source;
    _Atomic uint64_t next_offset_bytes;
    uint64_t end_bytes;
    _Atomic int errno_value;
} fill;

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

static bool fill_chunk(const fill *self, uint64_t start_bytes)
{
    const contents *source = self->source;
    uint64_t end_bytes = size_min(start_bytes + HUGE_PAGE_BYTES, self->draft->size_bytes), copied_bytes = 0;
    size_t i = first_piece_past(source, start_bytes);
    if (i == source->piece_count || source->pieces[i].offset_bytes >= end_bytes)
        return true;
    provide_pages(self->draft, start_bytes, end_bytes - start_bytes,
                  size_max(start_bytes, source->pieces[i].offset_bytes));

    file_run run;
    run.count = 0;
    run.offset_bytes = 0;
    for (; i < source->piece_count && source->pieces[i].offset_bytes < end_bytes; i++) {
        const piece *part = &source->pieces[i];
        uint64_t skip_bytes = start_bytes - size_min(start_bytes, part->offset_bytes);
        uint64_t size_bytes = size_min(part->size_bytes, end_bytes - part->offset_bytes) - skip_bytes;
        char *to = self->draft->base + part->offset_bytes + skip_bytes;
        if (part->memory)
            memcpy(to, (const char *)part->memory + skip_bytes, size_bytes);
        else if (!run_add(&run, to, size_bytes, part->file_fd, part->file_offset_bytes + skip_bytes))
            return false;
        copied_bytes += size_bytes;
    }
    if (!run_read(&run))
        return false;
    if (source->progress)
        source->progress(copied_bytes, source->context);
    return true;
}

static void *fill_chunks(void *argument)
{
    fill *self = argument;
    while (atomic_load(&self->errno_value) == 0) {
        uint64_t start_bytes = atomic_fetch_add(&self->next_offset_bytes, HUGE_PAGE_BYTES);
        if (start_bytes >= self->end_bytes)
            break;
        if (!fill_chunk(self, start_bytes))
            atomic_store(&self->errno_value, errno);
    }
    return NULL;
}

/* Starts fewer if it must: the caller's thread takes what is left. The program's signals never land on them. */
static size_t start_threads(fill *self, pthread_t threads[MAX_THREADS])
{
    uint64_t wanted = size_min((self->end_bytes - self->next_offset_bytes) / BYTES_PER_THREAD, MAX_THREADS);
    cpu_set_t allowed;
    if (wanted > 1 && sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        wanted = size_min(wanted, (uint64_t)CPU_COUNT(&allowed));
    if (wanted < 2)
        return 0;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    size_t started = 0;
    while (started + 1 < wanted && pthread_create(&threads[started], NULL, fill_chunks, self) == 0)
        started++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

rankrun_status host_draft_fill(host_draft *self, const contents *source)
{
    if (source->piece_count == 0)
        return RANKRUN_OK;
    const piece *first = source->pieces, *last = first + source->piece_count - 1;
    fill work = {
        .draft = self,
        .source = source,
        .next_offset_bytes = first->offset_bytes / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES,
        .end_bytes = last->offset_bytes + last->size_bytes,
    };
    pthread_t threads[MAX_THREADS];
    size_t thread_count = start_threads(&work, threads);
    fill_chunks(&work);
    for (size_t i = 0; i < thread_count; i++)
        pthread_join(threads[i], NULL);

    errno = work.errno_value;
    if (errno == ENODATA)
        return error_set(RANKRUN_E_INVALID, "the file was cut short while it was being read");
    return errno == 0 ? RANKRUN_OK : error_system("cannot read the tensors");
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
