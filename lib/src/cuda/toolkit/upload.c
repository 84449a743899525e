/* Uploads to a GPU on several reader threads, since its link is several times as fast as one thread can read. Pinning
 * memory is slower than either, so each reader has a stream and only two small pinned slots. It fills one while the
 * other is uploaded. */
#include "cuda/toolkit/upload.h"

#include <stdlib.h>

#include "base/parallel.h"
#include "base/size.h"
#include "memory/chunks.h"

enum {
    SLOT_COUNT = 2,
    MAX_READERS = 12,
    BYTES_PER_READER = 32 << 20
};

typedef struct {
    char *target;
    int ordinal;
    chunk_queue chunks;
    bool is_pinned; /* one chunk is not worth the time that pinning takes */
} upload;

typedef struct {
    cudaStream_t stream;
    cudaEvent_t uploaded[SLOT_COUNT];
    char *slots;
} reader;

static rankrun_status reader_open(reader *self, const upload *task)
{
    cudaError_t result = cuda.cudaStreamCreateWithFlags(&self->stream, cudaStreamNonBlocking);
    for (int i = 0; i < SLOT_COUNT && result == cudaSuccess; i++)
        result = cuda.cudaEventCreateWithFlags(&self->uploaded[i], cudaEventDisableTiming);
    if (result != cudaSuccess)
        return runtime_check(result, "prepare an upload");
    if (task->is_pinned)
        return runtime_check(cuda.cudaHostAlloc((void **)&self->slots, SLOT_COUNT * CHUNK_BYTES, cudaHostAllocDefault),
                             "pin host memory for an upload");
    self->slots = malloc(size_min(task->chunks.source->size_bytes, CHUNK_BYTES));
    return self->slots ? RANKRUN_OK : error_no_memory();
}

/* Waits for the reader's uploads, and returns how they went. */
static cudaError_t reader_close(reader *self, const upload *task)
{
    cudaError_t result = self->stream ? cuda.cudaStreamSynchronize(self->stream) : cudaSuccess;
    for (int i = 0; i < SLOT_COUNT; i++)
        if (self->uploaded[i])
            runtime_ignore(cuda.cudaEventDestroy(self->uploaded[i]));
    if (self->stream)
        runtime_ignore(cuda.cudaStreamDestroy(self->stream));
    if (!task->is_pinned)
        free(self->slots);
    else if (self->slots)
        runtime_ignore(cuda.cudaFreeHost(self->slots));
    return result;
}

static rankrun_status reader_send(const reader *self, upload *task, const chunk *next, size_t slot)
{
    char *staged = self->slots + slot * CHUNK_BYTES;
    rankrun_status status = runtime_check(cuda.cudaEventSynchronize(self->uploaded[slot]), "upload to the GPU");
    if (status == RANKRUN_OK)
        status = chunk_read(&task->chunks, next, staged);
    if (status != RANKRUN_OK)
        return status;
    chunk_clear_gaps(next, staged);
    cudaError_t result = cuda.cudaMemcpyAsync(task->target + next->offset_bytes, staged, next->size_bytes,
                                              cudaMemcpyHostToDevice, self->stream);
    if (result == cudaSuccess)
        result = cuda.cudaEventRecord(self->uploaded[slot], self->stream);
    return runtime_check(result, "upload to the GPU");
}

static rankrun_status read_and_send(void *context)
{
    upload *task = context;
    rankrun_status status = device_enter(task->ordinal);
    if (status != RANKRUN_OK)
        return status;
    reader own = {0};
    status = reader_open(&own, task);
    chunk next;
    for (size_t count = 0; status == RANKRUN_OK && chunks_take(&task->chunks, &next); count++)
        status = reader_send(&own, task, &next, count % SLOT_COUNT);
    chunks_cancel(&task->chunks);
    status = runtime_check_after(status, reader_close(&own, task), "upload to the GPU");
    device_leave();
    return status;
}

rankrun_status upload_pieces(char *base, int ordinal, const contents *source)
{
    upload task = {.target = base, .ordinal = ordinal, .chunks = chunks_of(source)};
    uint64_t size_bytes = chunks_left_bytes(&task.chunks);
    if (size_bytes == 0)
        return RANKRUN_OK;
    task.is_pinned = size_bytes > CHUNK_BYTES;
    return parallel_run(parallel_limit_to_cpus(size_min(size_bytes / BYTES_PER_READER, MAX_READERS)), read_and_send,
                        &task);
}
