/* Calls the CUDA runtime as a program would, without being linked to one. */
#include "probe.h"

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CALL(name) ((__typeof__(name) *)find(#name))

static _Noreturn void give_up(const char *what, int error)
{
    fprintf(stderr, "%s failed (%d)\n", what, error);
    _exit(EXIT_FAILURE);
}

static void *find(const char *name)
{
    const char *chosen = getenv("RANKRUN_CUDART");
    bool is_runtime_call = strncmp(name, "cuda", 4) == 0;
    void *library = dlopen(is_runtime_call ? chosen : "libcuda.so.1", RTLD_NOW);
    void *call = library ? dlsym(library, name) : NULL;
    if (!call)
        give_up(name, 0);
    return call;
}

static void require(cudaError_t result, const char *what)
{
    if (result != cudaSuccess)
        give_up(what, (int)result);
}

int probe_start(void)
{
    int count = 0;
    require(CALL(cudaGetDeviceCount)(&count), "counting the GPUs");
    return count;
}

void probe_set_device(int device)
{
    require(CALL(cudaSetDevice)(device), "choosing a GPU");
}

static cudaError_t copy(int device, void *to, const void *from, size_t size_bytes)
{
    probe_set_device(device);
    cudaError_t result = CALL(cudaMemcpyAsync)(to, from, size_bytes, cudaMemcpyDefault, NULL);
    return result == cudaSuccess ? CALL(cudaDeviceSynchronize)() : result;
}

void probe_read(int device, void *to, const void *from, size_t size_bytes)
{
    require(copy(device, to, from, size_bytes), "reading GPU memory");
}

bool probe_try_write(int device, void *to, const void *from, size_t size_bytes)
{
    return copy(device, to, from, size_bytes) == cudaSuccess;
}

void probe_start_memset(int device, void *to, int value, size_t size_bytes)
{
    probe_set_device(device);
    require(CALL(cudaMemsetAsync)(to, value, size_bytes, NULL), "a memset");
}

int probe_wait(int device)
{
    probe_set_device(device);
    return (int)CALL(cudaDeviceSynchronize)();
}

static cudaStream_t captured;

void probe_begin_capture(int device)
{
    probe_set_device(device);
    require(CALL(cudaStreamCreateWithFlags)(&captured, cudaStreamNonBlocking), "making a stream");
    require(CALL(cudaStreamBeginCapture)(captured, cudaStreamCaptureModeGlobal), "beginning a capture");
}

bool probe_end_capture(void)
{
    cudaGraph_t graph;
    return CALL(cudaStreamEndCapture)(captured, &graph) == cudaSuccess;
}

uint64_t probe_free_bytes(int device)
{
    size_t free_bytes = 0, total_bytes = 0;
    probe_set_device(device);
    require(CALL(cudaMemGetInfo)(&free_bytes, &total_bytes), "measuring GPU memory");
    return free_bytes;
}

int probe_current_device(void)
{
    int device = -1;
    require(CALL(cudaGetDevice)(&device), "asking for the current GPU");
    return device;
}

bool probe_has_context(int device)
{
    unsigned flags = 0;
    int is_active = 0;
    require((cudaError_t)CALL(cuDevicePrimaryCtxGetState)(device, &flags, &is_active), "asking about a context");
    return is_active != 0;
}

bool probe_has_pending_error(void)
{
    return CALL(cudaGetLastError)() != cudaSuccess;
}
