/* The CUDA calls that rankrun uses, from a runtime that is loaded when first needed. */
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdbool.h>

#include "base/error.h"

/* None of these takes a structure that differs between CUDA 12 and 13, but for cudaPointerGetAttributes(). */
#define RUNTIME_CALLS(X)                                                                                               \
    X(cudaDeviceCanAccessPeer)                                                                                         \
    X(cudaDeviceGetPCIBusId)                                                                                           \
    X(cudaDeviceSynchronize)                                                                                           \
    X(cudaDriverGetVersion)                                                                                            \
    X(cudaEventCreateWithFlags)                                                                                        \
    X(cudaEventDestroy)                                                                                                \
    X(cudaEventRecord)                                                                                                 \
    X(cudaEventSynchronize)                                                                                            \
    X(cudaFree)                                                                                                        \
    X(cudaFreeHost)                                                                                                    \
    X(cudaGetDeviceCount)                                                                                              \
    X(cudaGetErrorString)                                                                                              \
    X(cudaGetLastError)                                                                                                \
    X(cudaHostAlloc)                                                                                                   \
    X(cudaIpcCloseMemHandle)                                                                                           \
    X(cudaIpcGetMemHandle)                                                                                             \
    X(cudaIpcOpenMemHandle)                                                                                            \
    X(cudaMalloc)                                                                                                      \
    X(cudaMemGetInfo)                                                                                                  \
    X(cudaMemcpyAsync)                                                                                                 \
    X(cudaMemcpyPeerAsync)                                                                                             \
    X(cudaMemsetAsync)                                                                                                 \
    X(cudaPointerGetAttributes)                                                                                        \
    X(cudaRuntimeGetVersion)                                                                                           \
    X(cudaStreamCreateWithFlags)                                                                                       \
    X(cudaStreamDestroy)                                                                                               \
    X(cudaStreamSynchronize)                                                                                           \
    X(cudaThreadExchangeStreamCaptureMode)

/* These are reached through the runtime, in the form that they have in CUDA 12.0. */
#define DRIVER_CALLS(X)                                                                                                \
    X(cuCtxPopCurrent)                                                                                                 \
    X(cuCtxPushCurrent)                                                                                                \
    X(cuDeviceGet)                                                                                                     \
    X(cuDeviceGetAttribute)                                                                                            \
    X(cuDeviceGetName)                                                                                                 \
    X(cuDeviceGetUuid)                                                                                                 \
    X(cuDevicePrimaryCtxRetain)                                                                                        \
    X(cuDeviceTotalMem)                                                                                                \
    X(cuGetErrorString)                                                                                                \
    X(cuMemAddressFree)                                                                                                \
    X(cuMemAddressReserve)                                                                                             \
    X(cuMemCreate)                                                                                                     \
    X(cuMemExportToShareableHandle)                                                                                    \
    X(cuMemGetAllocationGranularity)                                                                                   \
    X(cuMemImportFromShareableHandle)                                                                                  \
    X(cuMemMap)                                                                                                        \
    X(cuMemRelease)                                                                                                    \
    X(cuMemSetAccess)                                                                                                  \
    X(cuMemUnmap)

#define CALL_FIELD(name) __typeof__(name) *(name);

typedef struct {
    RUNTIME_CALLS(CALL_FIELD)
    DRIVER_CALLS(CALL_FIELD)
    int device_count;
} cuda_calls;

/* Valid once runtime_start() has succeeded. */
extern cuda_calls cuda;

/* Loads the runtime and initialises CUDA, once. It fails in a forked child of a process where it succeeded. */
rankrun_status runtime_start(void);

/* Whether runtime_start() has succeeded, here or before a fork. */
bool runtime_is_started(void);

/* Whether runtime_start() failed because there is no driver or no visible GPU, and not because CUDA is broken. */
bool runtime_found_no_gpu(void);

/* Turn the result of a call into a status, with the message "cannot ACTION: ...". */
rankrun_status runtime_check(cudaError_t result, const char *action);
rankrun_status driver_check(CUresult result, const char *action);

/* For a call that is made after a failure too: that earlier `status` wins. */
rankrun_status runtime_check_after(rankrun_status status, cudaError_t result, const char *action);

/* For a result that nothing can be done about. It keeps a failure from showing in the program's cudaGetLastError(). */
void runtime_ignore(cudaError_t result);
