/* This process's GPUs: their names, what they offer, and making one current for a while. */
#include "cuda/toolkit/device.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

/* Each is retained when first used, and never released: that would destroy the program's own allocations. */
static _Atomic(CUcontext) primary_contexts[GPU_MAX_COUNT];

/* While a graph is captured, CUDA by default refuses to allocate or free in any thread, and spoils the capture. None of
 * rankrun's work is for a graph, so a thread is exempt while it is on a GPU. */
static _Thread_local enum cudaStreamCaptureMode other_capture_mode = cudaStreamCaptureModeRelaxed;
static _Thread_local int entered_count;

static void swap_capture_mode(void)
{
    runtime_ignore(cuda.cudaThreadExchangeStreamCaptureMode(&other_capture_mode));
}

static CUresult read_uuid(int ordinal, device_id *device)
{
    CUdevice handle;
    CUuuid uuid = {0};
    CUresult result = cuda.cuDeviceGet(&handle, ordinal);
    if (result == CUDA_SUCCESS)
        result = cuda.cuDeviceGetUuid(&uuid, handle);
    memcpy(device->bytes, uuid.bytes, sizeof device->bytes);
    return result;
}

rankrun_status device_identify(int ordinal, device_id *device)
{
    rankrun_status status = runtime_start();
    if (status != RANKRUN_OK)
        return status;
    if (ordinal < 0 || ordinal >= cuda.device_count)
        return error_set(RANKRUN_E_INVALID, "there is no GPU %d: this process sees %d; use a device from 0 to %d",
                         ordinal, cuda.device_count, cuda.device_count - 1);
    return driver_check(read_uuid(ordinal, device), "identify the GPU");
}

int device_find(const device_id *device)
{
    for (int ordinal = 0; ordinal < cuda.device_count; ordinal++) {
        device_id candidate;
        if (read_uuid(ordinal, &candidate) == CUDA_SUCCESS && memcmp(&candidate, device, sizeof candidate) == 0)
            return ordinal;
    }
    return -1;
}

rankrun_status device_locate(const device_id *device, int *ordinal)
{
    rankrun_status status = runtime_start();
    if (status != RANKRUN_OK)
        return status;
    *ordinal = device_find(device);
    if (*ordinal >= 0)
        return RANKRUN_OK;
    const uint8_t *start = device->bytes;
    return error_set(RANKRUN_E_UNSUPPORTED,
                     "the GPU whose UUID starts GPU-%02x%02x%02x%02x is hidden from this process; add it to "
                     "CUDA_VISIBLE_DEVICES (\"nvidia-smi -L\" lists the UUIDs), or choose another device",
                     start[0], start[1], start[2], start[3]);
}

int device_attribute(int ordinal, CUdevice_attribute attribute)
{
    CUdevice handle;
    int value = 0;
    bool is_known = cuda.cuDeviceGet(&handle, ordinal) == CUDA_SUCCESS &&
                    cuda.cuDeviceGetAttribute(&value, attribute, handle) == CUDA_SUCCESS;
    return is_known ? value : 0;
}

bool device_has_vmm(int ordinal)
{
    return device_attribute(ordinal, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) &&
           device_attribute(ordinal, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
}

bool device_reaches(int ordinal, int holder)
{
    int can_access = ordinal == holder;
    if (!can_access)
        runtime_ignore(cuda.cudaDeviceCanAccessPeer(&can_access, ordinal, holder));
    return can_access != 0;
}

/* The runtime works in whichever context is current. cudaSetDevice() will not do: going back to a thread's default,
 * GPU 0, would create a context of hundreds of megabytes there for every rank. */
rankrun_status device_enter(int ordinal)
{
    CUcontext context = primary_contexts[ordinal];
    CUresult result = CUDA_SUCCESS;
    if (!context) {
        CUdevice handle;
        result = cuda.cuDeviceGet(&handle, ordinal);
        if (result == CUDA_SUCCESS)
            result = cuda.cuDevicePrimaryCtxRetain(&context, handle);
        if (result == CUDA_SUCCESS)
            primary_contexts[ordinal] = context;
    }
    if (result == CUDA_SUCCESS)
        result = cuda.cuCtxPushCurrent(context);
    if (result == CUDA_SUCCESS && entered_count++ == 0)
        swap_capture_mode();
    if (result == CUDA_SUCCESS)
        return RANKRUN_OK;

    char action[32];
    snprintf(action, sizeof action, "use GPU %d", ordinal);
    rankrun_status status = driver_check(result, action);
    return error_set(status, "%s; check with nvidia-smi that it has free memory and is in the default compute mode",
                     rankrun_last_error());
}

void device_leave(void)
{
    if (--entered_count == 0)
        swap_capture_mode();
    CUcontext left;
    cuda.cuCtxPopCurrent(&left);
}

/* cudaFree() waits for every stream that is running, and passes over those that are being captured.
 * cudaDeviceSynchronize() would spoil their capture, so it is for a GPU that has not one byte free. */
void device_wait(void)
{
    void *byte;
    cudaError_t result = cuda.cudaMalloc(&byte, 1);
    runtime_ignore(result);
    runtime_ignore(result == cudaSuccess ? cuda.cudaFree(byte) : cuda.cudaDeviceSynchronize());
}
