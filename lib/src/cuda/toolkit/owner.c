/* The GPU owner: the one process of a job that allocates GPU memory for others, and that outlives them all. */
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/scoped.h"
#include "base/size.h"
#include "base/tensor.h"
#include "cuda/toolkit/allocator.h"
#include "cuda/toolkit/exports.h"
#include "cuda/toolkit/view.h"
#include "ipc/in_flight.h"
#include "ipc/protocol.h"

#define PROGRESS_STEP_BYTES (32 * MIB)

/* A request, which has a thread of its own so that every GPU is fed at once. */
typedef struct {
    allocator_request request;
    fd_list fds;
    _Atomic uint64_t uploaded_bytes;
} order;

/* Held from the sending of a segment until this process has closed it. Once a client has closed its own copy, its next
 * request therefore finds the memory free. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t order_ended = PTHREAD_COND_INITIALIZER;
static size_t order_count;

static void report_progress(uint64_t more_bytes, void *context)
{
    order *self = context;
    if ((atomic_fetch_add(&self->uploaded_bytes, more_bytes) + more_bytes) % PROGRESS_STEP_BYTES < more_bytes)
        socket_send(self->fds.fds[0], &(allocator_progress){PROGRESS_STEP_BYTES}, sizeof(allocator_progress), NULL, 0);
}

static rankrun_status read_pieces(const allocator_request *request, const fd_list *fds, piece *pieces)
{
    uint64_t end_bytes = 0;
    for (uint32_t i = 0; i < request->range_count; i++) {
        allocator_range range;
        if (!io_read_at(fds->fds[1], &range, sizeof range, i * sizeof range))
            return error_system("cannot read the list of tensors to upload");
        if (range.offset_bytes < end_bytes || !size_within(range.offset_bytes, range.size_bytes, request->size_bytes) ||
            range.file >= fds->count - ALLOCATOR_FIRST_FILE)
            return protocol_mismatch();
        end_bytes = range.offset_bytes + range.size_bytes;
        pieces[i] = (piece){.offset_bytes = range.offset_bytes,
                            .size_bytes = range.size_bytes,
                            .file_offset_bytes = range.file_offset_bytes,
                            .file_fd = fds->fds[ALLOCATOR_FIRST_FILE + range.file]};
    }
    return RANKRUN_OK;
}

static rankrun_status upload(order *self, segment *result)
{
    const allocator_request *request = &self->request;
    piece *pieces = calloc((size_t)request->range_count + 1, sizeof *pieces);
    if (!pieces)
        return error_no_memory();
    contents source = {request->size_bytes, pieces, request->range_count, report_progress, self};
    rankrun_status status = read_pieces(request, &self->fds, pieces);
    if (status == RANKRUN_OK)
        status = exports_create(source.size_bytes, &source, request->policy, &request->device, result);
    free(pieces);
    return status;
}

static rankrun_status fulfil(order *self, segment *result)
{
    const allocator_request *request = &self->request;
    const fd_list *fds = &self->fds;
    if (!policy_is_concrete(request->policy) || request->size_bytes == 0)
        return protocol_mismatch();
    if (request->operation == ALLOCATOR_ALLOCATE && fds->count == 1)
        return exports_create(request->size_bytes, NULL, request->policy, &request->device, result);
    if (request->operation == ALLOCATOR_UPLOAD && (request->range_count == 0 || fds->count > ALLOCATOR_FIRST_FILE))
        return upload(self, result);
    if (request->operation == ALLOCATOR_COPY && fds->count == 2 &&
        size_within(request->offset_bytes, request->size_bytes, request->original.size_bytes))
        return view_export_copy(&(segment){fds->fds[1], request->original}, request->offset_bytes, request->size_bytes,
                                request->policy, &request->device, result);
    return protocol_mismatch();
}

static void send_failure(int reply_fd, rankrun_status status)
{
    allocator_reply reply = {.version = PROTOCOL_VERSION, .status = status};
    snprintf(reply.failure, sizeof reply.failure, "%s", rankrun_last_error());
    socket_send(reply_fd, &reply, sizeof reply, NULL, 0);
}

/* If the client has gone, the segment's only descriptor closes here, and that frees it. */
static void *answer(void *argument)
{
    order *self = argument;
    segment made = {.fd = -1};
    rankrun_status status = fulfil(self, &made);
    allocator_reply reply = {.version = PROTOCOL_VERSION, .info = made.info};
    int reply_fd = self->fds.fds[0];

    pthread_mutex_lock(&lock);
    if (status == RANKRUN_OK &&
        !in_flight_send(reply_fd, &reply, sizeof reply, &(fd_list){.fds = {made.fd}, .count = 1}, 0))
        status = error_system("cannot hand over GPU memory");
    fd_close(&made.fd);
    if (status != RANKRUN_OK)
        send_failure(reply_fd, status);
    fd_list_close(&self->fds);
    free(self);
    order_count--;
    pthread_cond_signal(&order_ended);
    pthread_mutex_unlock(&lock);
    return NULL;
}

/* Takes the descriptors, unless memory runs out. */
static void start_order(const allocator_request *request, fd_list *fds)
{
    order *added = malloc(sizeof *added);
    if (!added) {
        send_failure(fds->fds[0], error_no_memory());
        return;
    }
    *added = (order){.request = *request, .fds = *fds};
    fds->count = 0;
    pthread_mutex_lock(&lock);
    order_count++;
    pthread_mutex_unlock(&lock);
    pthread_t thread;
    if (pthread_create(&thread, NULL, answer, added) == 0)
        pthread_detach(thread);
    else
        answer(added);
}

static void wait_for_orders(void)
{
    pthread_mutex_lock(&lock);
    while (order_count > 0)
        pthread_cond_wait(&order_ended, &lock);
    pthread_mutex_unlock(&lock);
}

/* Returns false once every client has closed the allocator socket. */
static bool serve_request(int allocator_fd)
{
    union {
        allocator_request request;
        char room[4096]; /* another release's request may be larger, and is still answered */
    } received;
    const allocator_request *request = &received.request;
    scoped(fd_list_close) fd_list fds = {.count = 0};
    ssize_t size = socket_receive(allocator_fd, &received, sizeof received, &fds, MSG_DONTWAIT);
    bool is_sound = size == sizeof *request && request->version == PROTOCOL_VERSION;
    if (is_sound && fds.count > 0)
        start_order(request, &fds);
    else if (fds.count > 0)
        send_failure(fds.fds[0], protocol_mismatch());
    return size != 0;
}

int cuda_owner_serve(int allocator_fd)
{
    runtime_start(); /* a failure is reported to each client that asks */
    int leases_fd = exports_watch();
    if (leases_fd < 0)
        return (int)error_system("cannot watch the leases on GPU memory");
    while (exports_collect() > 0 || allocator_fd >= 0) {
        struct pollfd sources[] = {{.fd = allocator_fd, .events = POLLIN}, {.fd = leases_fd, .events = POLLIN}};
        if (poll(sources, COUNT_OF(sources), -1) < 0 && errno != EINTR)
            return (int)error_system("the owner of the GPU memory cannot wait for requests");
        if (sources[0].revents && !serve_request(allocator_fd)) {
            allocator_fd = -1;
            wait_for_orders();
        }
    }
    return EXIT_SUCCESS;
}
