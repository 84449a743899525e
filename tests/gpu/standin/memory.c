/* The stand-in's plain allocations, and CUDA IPC. */
#include "standin.h"

#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

static range *map_for_current_gpu(range_kind kind, int fd)
{
    allocation *memory = file_map(fd);
    close(fd);
    range *mapped = range_add(kind, memory->size_bytes);
    mapped->memory = memory;
    mapped->context_gpu = current_gpu();
    mapped->readers = mapped->writers = 1U << current_gpu();
    return mapped;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total)
{
    EXCLUSIVELY;
    *free = file_free_bytes(current_gpu());
    *total = file_total_bytes();
    return context_error(current_gpu());
}

cudaError_t cudaMalloc(void **devPtr, size_t size)
{
    EXCLUSIVELY;
    if (size == 0)
        violation("an empty tensor needs no allocation");
    if (context_error(current_gpu()) || capture_forbid_unless_relaxed())
        return failure(cudaGetLastError());
    int fd = file_create(current_gpu(), size);
    if (fd < 0)
        return failure(cudaErrorMemoryAllocation);
    *devPtr = map_for_current_gpu(RANGE_ALLOCATED, fd)->address;
    return cudaSuccess;
}

cudaError_t cudaFree(void *devPtr)
{
    EXCLUSIVELY;
    if (capture_forbid_unless_relaxed())
        return failure(cudaGetLastError());
    if (setting("STANDIN_FREE_CRASHES", 0) && range_at(devPtr, RANGE_ALLOCATED)->size_bytes >= GRANULE_BYTES)
        raise(SIGKILL);
    work_drain();
    range *freed = range_at(devPtr, RANGE_ALLOCATED);
    if (freed->context_gpu != current_gpu())
        violation("another device is current than the one that allocated");
    int importer = file_find_importer(freed->memory);
    if (importer != 0)
        violation("process %d still has the allocation open", importer);
    range_remove(freed);
    return context_error(current_gpu());
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned flags)
{
    EXCLUSIVELY;
    (void)flags;
    if (context_error(current_gpu()) || capture_forbid_unless_relaxed())
        return failure(cudaGetLastError());
    *pHost = range_add(RANGE_PINNED, size)->address;
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *ptr)
{
    EXCLUSIVELY;
    range_remove(range_at(ptr, RANGE_PINNED));
    return cudaSuccess;
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *devPtr)
{
    EXCLUSIVELY;
    if (setting("STANDIN_NO_IPC", 0))
        return failure(cudaErrorNotSupported);
    const range *exported = range_at(devPtr, RANGE_ALLOCATED);
    if (exported->size_bytes % GRANULE_BYTES != 0)
        violation("the handle would expose the other allocations in its 2 MiB page");
    work_require_idle(exported);
    memset(handle, 0, sizeof *handle);
    memcpy(handle->reserved, exported->memory->name, sizeof exported->memory->name);
    return cudaSuccess;
}

static void replace_importer(allocation *memory, int old_pid, int new_pid)
{
    for (size_t i = 0; i < sizeof memory->importer_pids / sizeof memory->importer_pids[0]; i++) {
        int expected = old_pid;
        if (atomic_compare_exchange_strong(&memory->importer_pids[i], &expected, new_pid))
            return;
    }
    violation("the allocation has too many importers");
}

cudaError_t cudaIpcOpenMemHandle(void **devPtr, cudaIpcMemHandle_t handle, unsigned flags)
{
    EXCLUSIVELY;
    if (flags != cudaIpcMemLazyEnablePeerAccess)
        violation("the flags must be cudaIpcMemLazyEnablePeerAccess");
    if (context_error(current_gpu()))
        return failure(cudaGetLastError());
    if (range_imported(handle.reserved, current_gpu()))
        return failure(cudaErrorAlreadyMapped); /* as old drivers do */
    int fd = file_open(handle.reserved);
    if (fd < 0)
        return failure(cudaErrorInvalidResourceHandle);
    range *opened = map_for_current_gpu(RANGE_IMPORTED, fd);
    bool is_own = opened->memory->creator_pid == getpid();
    if (is_own || !gpus_reach(current_gpu(), opened->memory->gpu)) {
        range_remove(opened);
        return failure(is_own ? cudaErrorDeviceUninitialized : cudaErrorPeerAccessUnsupported);
    }
    replace_importer(opened->memory, 0, getpid());
    *devPtr = opened->address;
    return cudaSuccess;
}

cudaError_t cudaIpcCloseMemHandle(void *devPtr)
{
    EXCLUSIVELY;
    range *closed = range_at(devPtr, RANGE_IMPORTED);
    if (closed->context_gpu != current_gpu())
        violation("another device is current than the one that opened the handle");
    replace_importer(closed->memory, getpid(), 0);
    range_remove(closed);
    return context_error(current_gpu());
}
