/* The stand-in's copies and memsets. Nothing in a stream happens until it is waited for. */
#include "standin.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct operation {
    struct operation *next;
    uint64_t serial;
    const range *ranges[2]; /* of the two ends; NULL for pageable memory */
    char *to;
    const char *from; /* NULL for a memset */
    char *staged;     /* a copy of a pageable source, which the caller may reuse at once */
    int value;
    size_t size_bytes;
    bool faults; /* a memset stands for a kernel, whose write to read-only memory is found only as it runs */
} operation;

/* A place in a stream. */
struct CUevent_st {
    int gpu;
    cudaStream_t stream; /* NULL until it is recorded */
    uint64_t serial;
    int64_t end_ns;
};

struct CUstream_st {
    int gpu;
    bool is_open;
    operation *first;
    operation *last;
    int64_t end_ns; /* of its last copy over the link */
};

enum {
    MAX_STREAMS = 256
};

static struct CUstream_st streams[MAX_STREAMS]; /* each GPU's default stream comes first */
static uint64_t last_serial;

void work_require_idle(const range *self)
{
    for (int i = 0; i < MAX_STREAMS; i++)
        for (const operation *each = streams[i].first; each; each = each->next)
            if (each->ranges[0] == self || each->ranges[1] == self)
                violation("a copy or memset that uses the memory has not been waited for");
}

static bool has_lost_exporter(const range *self)
{
    if (!self || self->kind != RANGE_IMPORTED)
        return false;
    int fd = file_open(self->memory->name);
    if (fd >= 0)
        close(fd);
    return fd < 0;
}

static cudaError_t run_until(cudaStream_t stream, uint64_t serial)
{
    for (operation *next; (next = stream->first) && next->serial <= serial; free(next)) {
        if (next->faults || has_lost_exporter(next->ranges[0]) || has_lost_exporter(next->ranges[1]))
            context_poison(stream->gpu);
        else if (next->from)
            memmove(next->to, next->from, next->size_bytes);
        else
            memset(next->to, next->value, next->size_bytes);
        free(next->staged);
        stream->first = next->next;
    }
    return context_error(stream->gpu);
}

void work_drain(void)
{
    for (cudaStream_t each = streams; each < streams + MAX_STREAMS; each++)
        if (each->first && each->gpu == current_gpu())
            run_until(each, last_serial);
}

static cudaStream_t stream_of(cudaStream_t given)
{
    if (given && (!given->is_open || given->gpu != current_gpu()))
        violation("the stream has been destroyed, or is another device's");
    streams[current_gpu()].gpu = current_gpu();
    return given ? given : &streams[current_gpu()];
}

/* Where the CPU finds the bytes at an address that GPU `gpu` uses. */
static char *resolve(const void *address, size_t size_bytes, int gpu, const range **found)
{
    const range *self = *found = range_containing(address);
    if (!self)
        return (char *)address;
    size_t offset_bytes = (size_t)((const char *)address - self->address);
    if (size_bytes > self->size_bytes - offset_bytes)
        violation("%zu bytes at %p run past the end of the allocation", size_bytes, address);
    if (self->kind == RANGE_PINNED)
        return (char *)address;
    if (!self->memory || !(self->readers >> gpu & 1))
        violation("GPU %d has no access to %p", gpu, address);
    return (char *)self->memory + HEADER_BYTES + offset_bytes;
}

static bool is_on_device(const range *self)
{
    return self && self->kind != RANGE_PINNED;
}

static cudaError_t enqueue(operation planned, int to_gpu, int from_gpu, cudaStream_t given)
{
    cudaStream_t stream = stream_of(given);
    if (context_error(stream->gpu))
        return failure(cudaGetLastError());
    planned.to = resolve(planned.to, planned.size_bytes, to_gpu, &planned.ranges[0]);
    if (planned.from)
        planned.from = resolve(planned.from, planned.size_bytes, from_gpu, &planned.ranges[1]);
    if (!is_on_device(planned.ranges[0]) && !is_on_device(planned.ranges[1]))
        violation("neither address is in GPU memory");
    planned.faults = is_on_device(planned.ranges[0]) && !(planned.ranges[0]->writers >> to_gpu & 1);
    if (planned.faults && planned.from)
        return failure(cudaErrorInvalidValue);
    if (planned.from && is_on_device(planned.ranges[0]) != is_on_device(planned.ranges[1]))
        stream->end_ns = link_book_ns(stream->gpu, planned.size_bytes);

    bool is_staged = planned.from && !planned.ranges[1];
    planned.staged = is_staged ? malloc(planned.size_bytes + 1) : NULL;
    operation *queued = malloc(sizeof *queued);
    if (!queued || (is_staged && !planned.staged))
        violation("the host is out of memory");
    if (is_staged)
        planned.from = memcpy(planned.staged, planned.from, planned.size_bytes);
    planned.serial = ++last_serial;
    *queued = planned;
    *(stream->first ? &stream->last->next : &stream->first) = queued;
    stream->last = queued;
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind, cudaStream_t stream)
{
    if (kind == cudaMemcpyHostToDevice)
        link_meet(current_gpu());
    EXCLUSIVELY;
    unsigned direction = (is_on_device(range_containing(src)) ? 2U : 0U) | is_on_device(range_containing(dst));
    if (kind != cudaMemcpyDefault && kind != direction)
        violation("the addresses do not fit the direction of the copy");
    return enqueue((operation){.to = dst, .from = src, .size_bytes = count}, current_gpu(), current_gpu(), stream);
}

cudaError_t cudaMemcpyPeerAsync(void *dst, int dstDevice, const void *src, int srcDevice, size_t count,
                                cudaStream_t stream)
{
    EXCLUSIVELY;
    return enqueue((operation){.to = dst, .from = src, .size_bytes = count}, gpu_of(dstDevice), gpu_of(srcDevice),
                   stream);
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream)
{
    EXCLUSIVELY;
    return enqueue((operation){.to = devPtr, .value = value, .size_bytes = count}, current_gpu(), current_gpu(),
                   stream);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags)
{
    EXCLUSIVELY;
    cudaStream_t made = streams + MAX_GPUS;
    while (made < streams + MAX_STREAMS && (made->is_open || made->first))
        made++;
    if (flags != cudaStreamNonBlocking || made == streams + MAX_STREAMS)
        violation("the stream would wait for the program's default stream, or too many were never destroyed");
    *made = (struct CUstream_st){.gpu = current_gpu(), .is_open = true};
    *pStream = made;
    return context_error(current_gpu());
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    EXCLUSIVELY;
    stream_of(stream)->is_open = false;
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    struct CUevent_st end = {.gpu = current_gpu()};
    cudaEventRecord(&end, stream);
    return cudaEventSynchronize(&end);
}

cudaError_t cudaDeviceSynchronize(void)
{
    EXCLUSIVELY;
    if (capture_forbid())
        return failure(cudaGetLastError());
    work_drain();
    return context_error(current_gpu());
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    EXCLUSIVELY;
    (void)flags;
    *event = calloc(1, sizeof **event);
    if (!*event)
        return failure(cudaErrorMemoryAllocation);
    (*event)->gpu = current_gpu();
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    EXCLUSIVELY;
    if (event->gpu != current_gpu())
        violation("the event is another device's");
    *event = (struct CUevent_st){event->gpu, stream_of(stream), last_serial, stream_of(stream)->end_ns};
    return context_error(event->gpu);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    link_wait_until(event->end_ns);
    EXCLUSIVELY;
    if (capture_forbid_unless_relaxed())
        return failure(cudaGetLastError());
    return event->stream ? run_until(event->stream, event->serial) : context_error(event->gpu);
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    free(event);
    return cudaSuccess;
}
