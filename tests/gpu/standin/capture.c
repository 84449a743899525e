/* The stand-in's graph capture. It records no work, and tells only whether a call has spoilt it. */
#include "standin.h"

static bool is_capturing, is_spoilt;
static _Thread_local enum cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

cudaError_t capture_forbid(void)
{
    is_spoilt |= is_capturing;
    return is_capturing ? failure(cudaErrorStreamCaptureUnsupported) : cudaSuccess;
}

cudaError_t capture_forbid_unless_relaxed(void)
{
    return thread_mode == cudaStreamCaptureModeRelaxed ? cudaSuccess : capture_forbid();
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode)
{
    enum cudaStreamCaptureMode before = thread_mode;
    thread_mode = *mode;
    *mode = before;
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode)
{
    EXCLUSIVELY;
    if (!stream || mode != cudaStreamCaptureModeGlobal || is_capturing)
        violation("there is only one capture at a time, in the global mode, and not of the default stream");
    is_capturing = true;
    is_spoilt = false;
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph)
{
    EXCLUSIVELY;
    (void)stream;
    *pGraph = NULL;
    is_capturing = false;
    return is_spoilt ? failure(cudaErrorStreamCaptureInvalidated) : cudaSuccess;
}
