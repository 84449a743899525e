/* Copies into GPU memory. Bytes from files and the host go through a small ring of pinned slots, so that one slot is
 * read while another is uploaded, and so that many small tensors travel in one transfer. */
#include "cuda/toolkit/fill.h"

#include <string.h>

#include "base/io.h"
#include "base/scoped.h"
#include "base/size.h"

#define SLOT_BYTES (4 * MIB)

enum {
    SLOT_COUNT = 2
};

typedef struct {
    char *target;
    int ordinal;
    const contents *source;

    char *slots; /* NULL until it is needed */
    uint64_t slot_bytes;
    bool is_pinned;
    cudaEvent_t uploaded[SLOT_COUNT];

    /* The slot that is being filled stands for this range of the target. */
    unsigned slot;
    uint64_t start_bytes;
    uint64_t used_bytes;
} ring;

/* What fits in one slot is not worth the time that pinning takes. */
static rankrun_status ring_open(ring *self)
{
    self->slot_bytes = size_min(self->source->size_bytes, SLOT_BYTES);
    self->is_pinned = self->source->size_bytes > SLOT_BYTES;
    void *slots = NULL;
    rankrun_status status = RANKRUN_OK;
    if (self->is_pinned)
        status = runtime_check(cuda.cudaHostAlloc(&slots, SLOT_COUNT * SLOT_BYTES, cudaHostAllocDefault),
                               "pin host memory for an upload");
    else if (!(slots = malloc(SLOT_COUNT * self->slot_bytes)))
        status = error_no_memory();
    self->slots = slots;
    for (int i = 0; i < SLOT_COUNT && status == RANKRUN_OK; i++)
        status = runtime_check(cuda.cudaEventCreateWithFlags(&self->uploaded[i], cudaEventDisableTiming),
                               "prepare an upload");
    return status;
}

static void ring_close(ring *self)
{
    for (int i = 0; i < SLOT_COUNT; i++)
        if (self->uploaded[i])
            runtime_ignore(cuda.cudaEventDestroy(self->uploaded[i]));
    if (!self->is_pinned)
        free(self->slots);
    else if (self->slots)
        runtime_ignore(cuda.cudaFreeHost(self->slots));
}

/* Starts the upload of the current slot, and waits until the next one is free. */
static rankrun_status ring_flush(ring *self)
{
    if (self->used_bytes == 0)
        return RANKRUN_OK;
    cudaError_t result =
        cuda.cudaMemcpyAsync(self->target + self->start_bytes, self->slots + self->slot * self->slot_bytes,
                             self->used_bytes, cudaMemcpyHostToDevice, NULL);
    if (result == cudaSuccess)
        result = cuda.cudaEventRecord(self->uploaded[self->slot], NULL);
    self->slot = (self->slot + 1) % SLOT_COUNT;
    self->used_bytes = 0;
    if (result == cudaSuccess)
        result = cuda.cudaEventSynchronize(self->uploaded[self->slot]);
    return runtime_check(result, "upload to the GPU");
}

static void report_progress(const contents *source, uint64_t more_bytes)
{
    if (source->progress)
        source->progress(more_bytes, source->context);
}

static rankrun_status report_unread(void)
{
    if (errno == ENODATA)
        return error_set(RANKRUN_E_INVALID, "the file became shorter while it was read; load it once it is complete");
    return error_system("cannot read the tensors");
}

static rankrun_status ring_put(ring *self, const piece *part)
{
    rankrun_status status = self->slots ? RANKRUN_OK : ring_open(self);
    for (uint64_t done_bytes = 0; status == RANKRUN_OK && done_bytes < part->size_bytes;) {
        uint64_t offset_bytes = part->offset_bytes + done_bytes;
        if (self->used_bytes == 0)
            self->start_bytes = offset_bytes;
        uint64_t within_bytes = offset_bytes - self->start_bytes;
        if (within_bytes >= self->slot_bytes) {
            status = ring_flush(self);
            continue;
        }
        char *slot = self->slots + self->slot * self->slot_bytes;
        uint64_t step_bytes = size_min(part->size_bytes - done_bytes, self->slot_bytes - within_bytes);
        memset(slot + self->used_bytes, 0, within_bytes - self->used_bytes);
        if (part->memory)
            memcpy(slot + within_bytes, (const char *)part->memory + done_bytes, step_bytes);
        else if (!io_read_at(part->file_fd, slot + within_bytes, step_bytes, part->file_offset_bytes + done_bytes))
            return report_unread();
        self->used_bytes = within_bytes + step_bytes;
        done_bytes += step_bytes;
        report_progress(self->source, step_bytes);
    }
    return status;
}

static rankrun_status put_piece(ring *self, const piece *part)
{
    /* The structure grew in CUDA 13, and the runtime may be newer than the headers. */
    union {
        struct cudaPointerAttributes is;
        char room[256];
    } pointer = {.room = {0}};
    cudaError_t result = part->memory ? cuda.cudaPointerGetAttributes(&pointer.is, part->memory) : cudaSuccess;
    if (result != cudaSuccess)
        return runtime_check(result, "tell host memory from a GPU's");
    if (pointer.is.type != cudaMemoryTypeDevice && pointer.is.type != cudaMemoryTypeManaged)
        return ring_put(self, part);

    /* A slot that spanned this piece would overwrite it with zeros. */
    rankrun_status status = ring_flush(self);
    if (status != RANKRUN_OK)
        return status;
    char *to = self->target + part->offset_bytes;
    bool is_reachable = pointer.is.device == self->ordinal || pointer.is.devicePointer;
    report_progress(self->source, part->size_bytes);
    return runtime_check(
        is_reachable
            ? cuda.cudaMemcpyAsync(to, part->memory, part->size_bytes, cudaMemcpyDefault, NULL)
            : cuda.cudaMemcpyPeerAsync(to, self->ordinal, part->memory, pointer.is.device, part->size_bytes, NULL),
        "copy GPU memory");
}

/* Copies and memsets may still be running when their calls return. */
static rankrun_status finish(rankrun_status status)
{
    cudaError_t result = cuda.cudaStreamSynchronize(NULL);
    if (status == RANKRUN_OK)
        return runtime_check(result, "finish a copy on the GPU");
    runtime_ignore(result);
    return status;
}

rankrun_status fill_memory(char *base, int ordinal, const contents *source)
{
    ring uploads = {.target = base, .ordinal = ordinal, .source = source};
    rankrun_status status = runtime_check(cuda.cudaMemsetAsync(base, 0, source->size_bytes, NULL), "clear GPU memory");
    for (size_t i = 0; i < source->piece_count && status == RANKRUN_OK; i++)
        if (source->pieces[i].size_bytes > 0)
            status = put_piece(&uploads, &source->pieces[i]);
    if (status == RANKRUN_OK)
        status = ring_flush(&uploads);
    status = finish(status);
    ring_close(&uploads);
    return status;
}

rankrun_status fill_copy(void *to, const void *from, uint64_t size_bytes)
{
    return finish(
        runtime_check(cuda.cudaMemcpyAsync(to, from, size_bytes, cudaMemcpyDefault, NULL), "copy GPU memory"));
}
