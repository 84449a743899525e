/* Asks the GPU owner for memory, over the allocator socket. */
#include "cuda/toolkit/allocator.h"

#include "base/forks.h"
#include "base/io.h"
#include "base/scoped.h"
#include "ipc/in_flight.h"
#include "ipc/protocol.h"

typedef struct {
    rankrun_status (*open)(void *context, int *allocator_fd);
    void *context;
} allocator_opener;

static allocator_opener opener;

void cuda_set_allocator(rankrun_status (*open_allocator)(void *context, int *allocator_fd), void *context)
{
    process_lock();
    opener = (allocator_opener){open_allocator, context};
    process_unlock();
}

static allocator_opener current_opener(void)
{
    process_lock();
    allocator_opener current = opener;
    process_unlock();
    return current;
}

bool cuda_has_allocator(void)
{
    return current_opener().open != NULL;
}

static rankrun_status report_owner_gone(void)
{
    return error_set(RANKRUN_E_CUDA, "the process that owns the job's GPU memory has ended; see rankrun's report");
}

static rankrun_status send_request(allocator_request *request, const fd_list *fds)
{
    allocator_opener allocator = current_opener();
    scoped_fd allocator_fd = -1;
    rankrun_status status = allocator.open ? allocator.open(allocator.context, &allocator_fd) : report_owner_gone();
    if (status != RANKRUN_OK)
        return status;
    request->version = PROTOCOL_VERSION;
    if (in_flight_send(allocator_fd, request, sizeof *request, fds, 0))
        return RANKRUN_OK;
    return errno == EPIPE || errno == ECONNRESET ? report_owner_gone() : error_system("cannot ask for GPU memory");
}

static rankrun_status await_reply(int reply_fd, const contents *uploaded, segment *result)
{
    allocator_reply reply;
    scoped(fd_list_close) fd_list fds = {.count = 0};
    ssize_t size;
    while ((size = socket_receive(reply_fd, &reply, sizeof reply, &fds, 0)) == sizeof(allocator_progress)) {
        allocator_progress done;
        memcpy(&done, &reply, sizeof done);
        if (uploaded && uploaded->progress)
            uploaded->progress(done.more_bytes, uploaded->context);
    }
    if (size < 0)
        return error_system("cannot receive GPU memory");
    if (size == 0)
        return report_owner_gone();
    if (size != sizeof reply || reply.version != PROTOCOL_VERSION || fds.count != (reply.status == RANKRUN_OK))
        return protocol_mismatch();
    if (reply.status != RANKRUN_OK)
        return error_set((rankrun_status)reply.status, "%.*s", (int)sizeof reply.failure, reply.failure);
    *result = (segment){.fd = fd_take(&fds.fds[0]), .info = reply.info};
    return RANKRUN_OK;
}

/* The first of `fds` is left free for the reply's socket. `uploaded` is NULL but for an upload. */
static rankrun_status call_owner(allocator_request *request, fd_list *fds, const contents *uploaded, segment *result)
{
    int ends[2];
    if (!socket_pair(ends))
        return error_system("cannot ask for GPU memory");
    scoped_fd reply_fd = ends[0];
    fds->fds[0] = ends[1];
    rankrun_status status = send_request(request, fds);
    /* With this copy closed, the owner's death ends the wait. */
    fd_close(&fds->fds[0]);
    return status == RANKRUN_OK ? await_reply(reply_fd, uploaded, result) : status;
}

rankrun_status allocator_allocate(uint64_t size_bytes, rankrun_policy policy, const device_id *device, segment *result)
{
    allocator_request request = {
        .operation = ALLOCATOR_ALLOCATE, .policy = policy, .device = *device, .size_bytes = size_bytes};
    return call_owner(&request, &(fd_list){.count = 1}, NULL, result);
}

bool allocator_can_upload(const contents *source)
{
    for (size_t i = 0; i < source->piece_count; i++)
        if (source->pieces[i].memory)
            return false;
    return true;
}

/* Adds each piece's file to `fds`, once. */
static int write_ranges(const contents *source, fd_list *fds)
{
    allocator_range *ranges = calloc(source->piece_count, sizeof *ranges);
    if (!ranges)
        return -1;
    for (size_t i = 0; i < source->piece_count; i++) {
        const piece *part = &source->pieces[i];
        size_t slot = ALLOCATOR_FIRST_FILE;
        while (slot < fds->count && fds->fds[slot] != part->file_fd)
            slot++;
        if (slot == fds->count)
            fds->fds[fds->count++] = part->file_fd;
        ranges[i] = (allocator_range){part->offset_bytes, part->size_bytes, part->file_offset_bytes,
                                      slot - ALLOCATOR_FIRST_FILE};
    }
    int fd = io_memfd_sealed("rankrun-ranges", ranges, source->piece_count * sizeof *ranges);
    free(ranges);
    return fd;
}

rankrun_status allocator_upload(const contents *source, rankrun_policy policy, const device_id *device, segment *result)
{
    allocator_request request = {.operation = ALLOCATOR_UPLOAD,
                                 .policy = policy,
                                 .range_count = (uint32_t)source->piece_count,
                                 .device = *device,
                                 .size_bytes = source->size_bytes};
    if (source->piece_count == 0)
        return call_owner(&request, &(fd_list){.count = 1}, NULL, result);

    fd_list fds = {.count = ALLOCATOR_FIRST_FILE};
    scoped_fd ranges_fd = fds.fds[1] = write_ranges(source, &fds);
    if (ranges_fd < 0)
        return error_system("cannot describe an upload to the GPU");
    return call_owner(&request, &fds, source, result);
}

rankrun_status allocator_copy(const segment *from, uint64_t offset_bytes, uint64_t size_bytes, rankrun_policy policy,
                              const device_id *device, segment *result)
{
    allocator_request request = {.operation = ALLOCATOR_COPY,
                                 .policy = policy,
                                 .device = *device,
                                 .size_bytes = size_bytes,
                                 .offset_bytes = offset_bytes,
                                 .original = from->info};
    return call_owner(&request, &(fd_list){.fds = {-1, from->fd}, .count = 2}, NULL, result);
}
