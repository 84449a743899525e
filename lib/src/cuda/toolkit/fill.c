/* Fills GPU memory: with zeros, then with what comes from files and the host, then with what is on a GPU already. */
#include "cuda/toolkit/fill.h"

#include <stdlib.h>

#include "cuda/toolkit/upload.h"

/* The structure grew in CUDA 13, and the runtime may be newer than the headers. */
typedef union {
    struct cudaPointerAttributes is;
    char room[256];
} pointer_attributes;

static rankrun_status examine(const piece *part, pointer_attributes *pointer)
{
    *pointer = (pointer_attributes){.room = {0}};
    return runtime_check(part->memory ? cuda.cudaPointerGetAttributes(&pointer->is, part->memory) : cudaSuccess,
                         "tell host memory from a GPU's");
}

/* Copies and memsets may still be running when their calls return. */
static rankrun_status finish(rankrun_status status)
{
    return runtime_check_after(status, cuda.cudaStreamSynchronize(NULL), "finish a copy on the GPU");
}

static rankrun_status copy_from_gpu(char *base, int ordinal, const piece *part)
{
    pointer_attributes pointer;
    rankrun_status status = examine(part, &pointer);
    if (status != RANKRUN_OK)
        return status;
    char *to = base + part->offset_bytes;
    bool is_reachable = pointer.is.device == ordinal || pointer.is.devicePointer;
    return runtime_check(
        is_reachable ? cuda.cudaMemcpyAsync(to, part->memory, part->size_bytes, cudaMemcpyDefault, NULL)
                     : cuda.cudaMemcpyPeerAsync(to, ordinal, part->memory, pointer.is.device, part->size_bytes, NULL),
        "copy GPU memory");
}

/* Lists the pieces to upload from the start of `sorted`, and those on GPUs from its end. Empty ones are left out. */
static rankrun_status sort_by_origin(const contents *source, piece *sorted, size_t *upload_count, size_t *gpu_count)
{
    for (const piece *part = source->pieces; part < source->pieces + source->piece_count; part++) {
        if (part->size_bytes == 0)
            continue;
        pointer_attributes pointer;
        rankrun_status status = examine(part, &pointer);
        if (status != RANKRUN_OK)
            return status;
        bool is_on_gpu = pointer.is.type == cudaMemoryTypeDevice || pointer.is.type == cudaMemoryTypeManaged;
        sorted[is_on_gpu ? source->piece_count - ++*gpu_count : (*upload_count)++] = *part;
    }
    return RANKRUN_OK;
}

rankrun_status fill_memory(char *base, int ordinal, const contents *source)
{
    piece *sorted = calloc(source->piece_count + 1, sizeof *sorted);
    if (!sorted)
        return error_no_memory();
    contents uploaded = {source->size_bytes, sorted, 0, source->progress, source->context};
    size_t gpu_count = 0;
    rankrun_status status = sort_by_origin(source, sorted, &uploaded.piece_count, &gpu_count);
    if (status == RANKRUN_OK)
        status = finish(runtime_check(cuda.cudaMemsetAsync(base, 0, source->size_bytes, NULL), "clear GPU memory"));
    if (status == RANKRUN_OK)
        status = upload_pieces(base, ordinal, &uploaded);
    for (size_t i = 1; status == RANKRUN_OK && i <= gpu_count; i++)
        status = copy_from_gpu(base, ordinal, &sorted[source->piece_count - i]);
    free(sorted);
    return finish(status);
}

rankrun_status fill_copy(void *to, const void *from, uint64_t size_bytes)
{
    return finish(
        runtime_check(cuda.cudaMemcpyAsync(to, from, size_bytes, cudaMemcpyDefault, NULL), "copy GPU memory"));
}
