/* The stand-in's virtual memory API. A handle is a descriptor of the allocation's file, with a flag above it. */
#include "standin.h"

#include <fcntl.h>
#include <unistd.h>

#define EXPORTABLE ((CUmemGenericAllocationHandle)1 << 32)

static int fd_of(CUmemGenericAllocationHandle handle)
{
    return (int)(handle & ~EXPORTABLE);
}

static range *whole_reservation(CUdeviceptr address, size_t size_bytes, bool is_mapped)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes addresses as integers */
    range *found = range_at((void *)address, RANGE_RESERVED);
    if (found->size_bytes != size_bytes || (found->memory != NULL) != is_mapped)
        violation("the call needs a whole reservation that is %s", is_mapped ? "mapped" : "not mapped");
    return found;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *prop,
                                       CUmemAllocationGranularity_flags option)
{
    (void)prop, (void)option;
    *granularity = GRANULE_BYTES;
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *prop,
                     unsigned long long flags)
{
    EXCLUSIVELY;
    if (setting("STANDIN_NO_VMM", 0))
        return CUDA_ERROR_NOT_SUPPORTED;
    if (size == 0 || size % GRANULE_BYTES != 0 || flags != 0 || prop->type != CU_MEM_ALLOCATION_TYPE_PINNED ||
        prop->location.type != CU_MEM_LOCATION_TYPE_DEVICE)
        violation("the size is not a multiple of the granularity, or the properties are wrong");
    int fd = file_create(gpu_of(prop->location.id), size);
    if (fd < 0)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *handle = (unsigned)fd | (prop->requestedHandleTypes == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ? EXPORTABLE : 0);
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    EXCLUSIVELY;
    if (close(fd_of(handle)) < 0)
        violation("the handle was released already");
    return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *shareableHandle, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType handleType, unsigned long long flags)
{
    EXCLUSIVELY;
    if (!(handle & EXPORTABLE) || handleType != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || flags != 0)
        violation("the allocation was not created for export as a descriptor");
    int fd = dup(fd_of(handle)); /* nothing promises that it is close-on-exec */
    *(int *)shareableHandle = fd;
    return fd < 0 ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *osHandle,
                                        CUmemAllocationHandleType shHandleType)
{
    EXCLUSIVELY;
    if (shHandleType != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
        violation("only descriptors can be imported");
    int fd = fcntl((int)(intptr_t)osHandle, F_DUPFD_CLOEXEC, 0);
    if (fd < 0)
        return CUDA_ERROR_OPERATING_SYSTEM;
    allocation *memory = file_map(fd);
    bool is_visible = ordinal_of(memory->gpu) >= 0;
    file_unmap(memory);
    if (!is_visible) {
        close(fd);
        return CUDA_ERROR_INVALID_DEVICE;
    }
    *handle = (unsigned)fd;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *ptr, size_t size, size_t alignment, CUdeviceptr addr,
                             unsigned long long flags)
{
    EXCLUSIVELY;
    (void)alignment, (void)addr;
    if (size % GRANULE_BYTES != 0 || flags != 0)
        violation("the size is not a multiple of the granularity");
    *ptr = (CUdeviceptr)range_add(RANGE_RESERVED, size)->address;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr ptr, size_t size)
{
    EXCLUSIVELY;
    range_remove(whole_reservation(ptr, size, false));
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags)
{
    EXCLUSIVELY;
    range *mapped = whole_reservation(ptr, size, false);
    mapped->memory = file_map(fd_of(handle));
    mapped->context_gpu = mapped->memory->gpu;
    if (offset != 0 || flags != 0 || size != mapped->memory->size_bytes)
        violation("an allocation must be mapped whole");
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr ptr, size_t size)
{
    EXCLUSIVELY;
    range *mapped = whole_reservation(ptr, size, true);
    work_require_idle(mapped);
    file_unmap(mapped->memory);
    mapped->memory = NULL;
    mapped->readers = mapped->writers = 0;
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *desc, size_t count)
{
    EXCLUSIVELY;
    range *mapped = whole_reservation(ptr, size, true);
    work_require_idle(mapped);
    for (size_t i = 0; i < count; i++) {
        int gpu = gpu_of(desc[i].location.id);
        if (!gpus_reach(gpu, mapped->memory->gpu))
            return CUDA_ERROR_INVALID_DEVICE;
        unsigned bit = 1U << gpu;
        mapped->readers = (mapped->readers & ~bit) | (desc[i].flags != CU_MEM_ACCESS_FLAGS_PROT_NONE ? bit : 0);
        mapped->writers = (mapped->writers & ~bit) | (desc[i].flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE ? bit : 0);
    }
    return CUDA_SUCCESS;
}
