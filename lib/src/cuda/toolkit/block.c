/* Allocates, exports, maps and frees whole GPU allocations. */
#include "cuda/toolkit/block.h"

#include <fcntl.h>

#include "base/size.h"
#include "base/text.h"

static rankrun_status report_full(int ordinal, uint64_t size_bytes)
{
    size_t free_bytes = 0, total_bytes = 0;
    runtime_ignore(cuda.cudaMemGetInfo(&free_bytes, &total_bytes));
    return error_set(RANKRUN_E_LIMIT,
                     "not enough memory on GPU %d: %s is needed, and %s of %s is free; release bundles, use more GPUs, "
                     "or hold more tensors as readonly or shared",
                     ordinal, text_bytes(size_bytes).text, text_bytes(free_bytes).text, text_bytes(total_bytes).text);
}

rankrun_status block_allocate(int ordinal, uint64_t size_bytes, block *result)
{
    if (size_bytes > INT64_MAX)
        return report_full(ordinal, size_bytes);
    size_bytes = size_round_up(size_bytes, GPU_PAGE_BYTES);
    void *base = NULL;
    rankrun_status status = runtime_check(cuda.cudaMalloc(&base, size_bytes), "allocate GPU memory");
    if (status == RANKRUN_OK)
        *result = (block){.base = base, .size_bytes = size_bytes, .ordinal = ordinal};
    return status == RANKRUN_E_LIMIT ? report_full(ordinal, size_bytes) : status;
}

static CUmemLocation location_of(int ordinal)
{
    return (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = ordinal};
}

rankrun_status block_protect(const block *self, bool is_writable)
{
    CUmemAccessDesc access = {
        .location = location_of(self->ordinal),
        .flags = is_writable ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_READ,
    };
    return driver_check(cuda.cuMemSetAccess((CUdeviceptr)self->base, self->size_bytes, &access, 1),
                        "set the protection of GPU memory");
}

static rankrun_status map(CUmemGenericAllocationHandle memory, uint64_t size_bytes, int ordinal, bool is_writable,
                          block *result)
{
    CUdeviceptr address;
    rankrun_status status = driver_check(cuda.cuMemAddressReserve(&address, size_bytes, 0, 0, 0), "reserve addresses");
    if (status != RANKRUN_OK)
        return status;
    status = driver_check(cuda.cuMemMap(address, size_bytes, 0, memory, 0), "map GPU memory");
    if (status != RANKRUN_OK) {
        cuda.cuMemAddressFree(address, size_bytes);
        return status;
    }
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the driver gives addresses as integers */
    *result = (block){.base = (char *)address, .size_bytes = size_bytes, .ordinal = ordinal, .is_vmm = true};
    status = block_protect(result, is_writable);
    if (status != RANKRUN_OK)
        block_free(result);
    return status;
}

static rankrun_status export_descriptor(CUmemGenericAllocationHandle memory, int *fd)
{
    CUresult result = cuda.cuMemExportToShareableHandle(fd, memory, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    if (result == CUDA_SUCCESS)
        fcntl(*fd, F_SETFD, FD_CLOEXEC);
    return driver_check(result, "export GPU memory");
}

rankrun_status block_allocate_vmm(int ordinal, uint64_t size_bytes, block *result, int *exported_fd)
{
    if (!device_has_vmm(ordinal))
        return error_set(RANKRUN_E_UNSUPPORTED,
                         "GPU %d cannot hold readonly tensors, since it lacks CUDA's virtual memory API; use clone or "
                         "shared",
                         ordinal);
    if (size_bytes > INT64_MAX)
        return report_full(ordinal, size_bytes);
    CUmemAllocationProp kind = {
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = exported_fd ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : CU_MEM_HANDLE_TYPE_NONE,
        .location = location_of(ordinal),
    };
    size_t granule_bytes = GPU_PAGE_BYTES;
    CUmemGenericAllocationHandle memory = 0;
    CUresult created = cuda.cuMemGetAllocationGranularity(&granule_bytes, &kind, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    size_bytes = size_round_up(size_bytes, granule_bytes);
    if (created == CUDA_SUCCESS)
        created = cuda.cuMemCreate(&memory, size_bytes, &kind, 0);
    if (created == CUDA_ERROR_OUT_OF_MEMORY)
        return report_full(ordinal, size_bytes);
    if (created != CUDA_SUCCESS)
        return driver_check(created, "allocate GPU memory");

    rankrun_status status = map(memory, size_bytes, ordinal, true, result);
    if (status == RANKRUN_OK && exported_fd) {
        status = export_descriptor(memory, exported_fd);
        if (status != RANKRUN_OK)
            block_free(result);
    }
    cuda.cuMemRelease(memory); /* the mapping and the descriptor each hold it */
    return status;
}

rankrun_status block_import(int fd, uint64_t size_bytes, int ordinal, bool is_writable, block *result)
{
    CUmemGenericAllocationHandle memory;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes the descriptor itself in place of a pointer */
    void *shareable = (void *)(intptr_t)fd;
    rankrun_status status =
        driver_check(cuda.cuMemImportFromShareableHandle(&memory, shareable, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
                     "import GPU memory");
    if (status != RANKRUN_OK)
        return status;
    status = map(memory, size_bytes, ordinal, is_writable, result);
    cuda.cuMemRelease(memory);
    return status;
}

void block_free(block *self)
{
    if (self->base && self->is_vmm) {
        cuda.cuMemUnmap((CUdeviceptr)self->base, self->size_bytes);
        cuda.cuMemAddressFree((CUdeviceptr)self->base, self->size_bytes);
    } else if (self->base) {
        runtime_ignore(cuda.cudaFree(self->base));
    }
    *self = (block){0};
}
