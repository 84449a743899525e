/* The stand-in's copies and memsets. Each device has one stream, and nothing on it happens until it is waited for. */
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
} operation;

struct CUevent_st {
    int gpu;
    uint64_t serial;
};

static struct {
    operation *first;
    operation *last;
} streams[MAX_GPUS];
static uint64_t last_serial;

void work_require_idle(const range *self)
{
    for (int gpu = 0; gpu < MAX_GPUS; gpu++)
        for (const operation *each = streams[gpu].first; each; each = each->next)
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

static cudaError_t run_until(int gpu, uint64_t serial)
{
    cudaError_t result = cudaSuccess;
    for (operation *next; (next = streams[gpu].first) && next->serial <= serial; free(next)) {
        if (has_lost_exporter(next->ranges[0]) || has_lost_exporter(next->ranges[1]))
            result = failure(cudaErrorIllegalAddress);
        else if (next->from)
            memmove(next->to, next->from, next->size_bytes);
        else
            memset(next->to, next->value, next->size_bytes);
        free(next->staged);
        streams[gpu].first = next->next;
    }
    return result;
}

static int gpu_of_stream(cudaStream_t stream)
{
    if (stream)
        violation("there is only the default stream");
    return current_gpu();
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

static cudaError_t enqueue(operation planned, int to_gpu, int from_gpu, cudaStream_t stream)
{
    int gpu = gpu_of_stream(stream);
    planned.to = resolve(planned.to, planned.size_bytes, to_gpu, &planned.ranges[0]);
    if (planned.from)
        planned.from = resolve(planned.from, planned.size_bytes, from_gpu, &planned.ranges[1]);
    if (!is_on_device(planned.ranges[0]) && !is_on_device(planned.ranges[1]))
        violation("neither address is in GPU memory");
    if (is_on_device(planned.ranges[0]) && !(planned.ranges[0]->writers >> to_gpu & 1))
        return failure(cudaErrorInvalidValue);

    bool is_staged = planned.from && !planned.ranges[1];
    planned.staged = is_staged ? malloc(planned.size_bytes + 1) : NULL;
    operation *queued = malloc(sizeof *queued);
    if (!queued || (is_staged && !planned.staged))
        violation("the host is out of memory");
    if (is_staged)
        planned.from = memcpy(planned.staged, planned.from, planned.size_bytes);
    planned.serial = ++last_serial;
    *queued = planned;
    *(streams[gpu].first ? &streams[gpu].last->next : &streams[gpu].first) = queued;
    streams[gpu].last = queued;
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind, cudaStream_t stream)
{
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

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    EXCLUSIVELY;
    return run_until(gpu_of_stream(stream), last_serial);
}

cudaError_t cudaDeviceSynchronize(void)
{
    EXCLUSIVELY;
    return run_until(current_gpu(), last_serial);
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
    if (event->gpu != gpu_of_stream(stream))
        violation("the event is another device's");
    event->serial = last_serial;
    return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    EXCLUSIVELY;
    return run_until(event->gpu, event->serial);
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    free(event);
    return cudaSuccess;
}
