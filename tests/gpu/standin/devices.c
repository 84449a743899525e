/* The stand-in's devices, contexts and errors. */
#include "standin.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct CUctx_st {
    int gpu;
    atomic_bool is_active;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t once = PTHREAD_ONCE_INIT;
static atomic_int initialised_pid;
static struct CUctx_st contexts[MAX_GPUS]; /* by ordinal */
static int visible_count;
static bool is_poisoned[MAX_GPUS];

static _Thread_local cudaError_t last_error;
static _Thread_local CUcontext stack[8];
static _Thread_local int depth;

static void initialise(void)
{
    long count = setting("STANDIN_GPUS", 3);
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    while (visible_count < MAX_GPUS) {
        char *end = NULL;
        long gpu = list ? strtol(list, &end, 10) : visible_count;
        if (gpu < 0 || gpu >= count || gpu >= MAX_GPUS || (list && end == list))
            break;
        contexts[visible_count++].gpu = (int)gpu;
        list = list && *end == ',' ? end + 1 : end;
    }
    initialised_pid = visible_count > 0 ? getpid() : 0;
}

int standin_lock(const char *caller)
{
    current_call = caller;
    if (initialised_pid != getpid())
        violation(initialised_pid ? "called after a fork" : "called before cudaGetDeviceCount() had succeeded");
    return pthread_mutex_lock(&lock);
}

void standin_unlock(const int *held)
{
    (void)held;
    pthread_mutex_unlock(&lock);
}

cudaError_t failure(cudaError_t error)
{
    return last_error = error;
}

int gpu_of(int ordinal)
{
    if (ordinal < 0 || ordinal >= visible_count)
        violation("there is no device %d", ordinal);
    return contexts[ordinal].gpu;
}

int ordinal_of(int gpu)
{
    for (int ordinal = 0; ordinal < visible_count; ordinal++)
        if (contexts[ordinal].gpu == gpu)
            return ordinal;
    return -1;
}

bool gpus_reach(int gpu, int holder)
{
    return gpu == holder || (gpu < 2 && holder < 2);
}

int current_gpu(void)
{
    if (depth == 0)
        violation("no device is current, so this would create a context on device 0");
    return stack[depth - 1]->gpu;
}

void context_poison(int gpu)
{
    is_poisoned[gpu] = true;
}

cudaError_t context_error(int gpu)
{
    return is_poisoned[gpu] ? failure(cudaErrorIllegalAddress) : cudaSuccess;
}

/* A context's memory is freed when its process ends. */
static bool activate(int ordinal)
{
    int gpu = gpu_of(ordinal);
    if (setting("STANDIN_UNTOUCHED_GPUS", 0) >> gpu & 1)
        violation("GPU %d was to be left without a context", gpu);
    if (atomic_exchange(&contexts[ordinal].is_active, true))
        return true;
    usleep(1000 * (unsigned)setting("STANDIN_CONTEXT_MS", 0));
    EXCLUSIVELY;
    int log_fd = machine_open("contexts", O_WRONLY | O_CREAT | O_APPEND);
    dprintf(log_fd, "%d %d\n", gpu, getpid());
    close(log_fd);
    size_t size_bytes = (size_t)setting("STANDIN_CONTEXT_MIB", 0) << 20;
    bool is_active = size_bytes == 0 || file_create(gpu, size_bytes) >= 0;
    contexts[ordinal].is_active = is_active;
    return is_active;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    if (setting("STANDIN_DRIVER_VERSION", CUDART_VERSION) < CUDART_VERSION)
        return failure(cudaErrorInsufficientDriver);
    pthread_once(&once, initialise);
    if (visible_count == 0)
        return failure(cudaErrorNoDevice);
    if (initialised_pid != getpid())
        return failure(cudaErrorInitializationError);
    *count = visible_count;
    return cudaSuccess;
}

CUresult cuDeviceGetCount(int *count)
{
    if (initialised_pid != getpid())
        return CUDA_ERROR_NOT_INITIALIZED;
    *count = visible_count;
    return CUDA_SUCCESS;
}

cudaError_t cudaRuntimeGetVersion(int *runtimeVersion)
{
    *runtimeVersion = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *driverVersion)
{
    *driverVersion = (int)setting("STANDIN_DRIVER_VERSION", CUDART_VERSION);
    return cudaSuccess;
}

cudaError_t cudaGetLastError(void)
{
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorString(cudaError_t error)
{
    if (error == cudaErrorIllegalAddress)
        return "an illegal memory access was encountered";
    return error == cudaErrorMemoryAllocation ? "out of memory" : "the stand-in refused";
}

CUresult cuGetErrorString(CUresult error, const char **pStr)
{
    *pStr = cudaGetErrorString((cudaError_t)error);
    return CUDA_SUCCESS;
}

/* The headers give some calls a suffix, which this leaves out. */
cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr, unsigned cudaVersion,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *driverStatus)
{
    (void)cudaVersion, (void)flags;
    char suffixed[128];
    snprintf(suffixed, sizeof suffixed, "%s_v2", symbol);
    void *self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    *funcPtr = dlsym(self, suffixed) ? dlsym(self, suffixed) : dlsym(self, symbol);
    dlclose(self);
    if (driverStatus)
        *driverStatus = *funcPtr ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
    return cudaSuccess;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    EXCLUSIVELY;
    gpu_of(ordinal);
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice dev)
{
    memset(uuid->bytes, 0xa0 + gpu_of(dev), sizeof uuid->bytes);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev)
{
    snprintf(name, (size_t)len, "Stand-in GPU %d", gpu_of(dev));
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice dev)
{
    gpu_of(dev);
    *bytes = file_total_bytes();
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
    gpu_of(dev);
    switch (attrib) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE:
        *pi = setting("STANDIN_EXCLUSIVE", 0) ? CU_COMPUTEMODE_EXCLUSIVE_PROCESS : CU_COMPUTEMODE_DEFAULT;
        return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
        *pi = !setting("STANDIN_NO_VMM", 0);
        return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: /* each adds 1 MiB to a context */
        *pi = (int)setting("STANDIN_CONTEXT_MIB", 0);
        return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
        *pi = 512;
        return CUDA_SUCCESS;
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

cudaError_t cudaDeviceGetPCIBusId(char *pciBusId, int len, int device)
{
    snprintf(pciBusId, (size_t)len, "0000:%02X:00.0", 0xfa + gpu_of(device) % 6);
    return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int *canAccessPeer, int device, int peerDevice)
{
    bool is_claimed = gpus_reach(gpu_of(device), gpu_of(peerDevice)) || setting("STANDIN_FALSE_PEERS", 0);
    *canAccessPeer = device != peerDevice && is_claimed;
    return cudaSuccess;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
    *pctx = &contexts[dev];
    return activate(dev) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned *flags, int *active)
{
    gpu_of(dev);
    *flags = 0;
    *active = contexts[dev].is_active;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext ctx)
{
    EXCLUSIVELY;
    if (!ctx || depth == sizeof stack / sizeof(CUcontext))
        violation("there is no such context, or earlier ones were never popped");
    stack[depth++] = ctx;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *pctx)
{
    EXCLUSIVELY;
    current_gpu();
    *pctx = stack[--depth];
    return CUDA_SUCCESS;
}

cudaError_t cudaSetDevice(int device)
{
    if (device < 0 || device >= visible_count)
        return failure(cudaErrorInvalidDevice);
    if (!activate(device))
        return failure(cudaErrorMemoryAllocation);
    EXCLUSIVELY;
    depth += depth == 0;
    stack[depth - 1] = &contexts[device];
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device)
{
    *device = depth > 0 ? ordinal_of(current_gpu()) : 0;
    return cudaSuccess;
}
