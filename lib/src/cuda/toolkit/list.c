/* Lists the GPUs from a child process, since a process that has asked CUDA anything cannot fork children that use it.
 */
#include <ctype.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/parallel.h"
#include "base/size.h"
#include "cuda/toolkit/device.h"
#include "cuda/toolkit/nvml.h"

/* Most of a context is a stack for each thread that the GPU can run at once, and the rest grows with the GPU too. */
#define CONTEXT_BYTES_PER_THREAD (2 * KIB)

typedef struct {
    gpu_list list;
    bool is_complete;
    rankrun_status status;
    char failure[1024];
} findings;

typedef struct {
    gpu_list *list;
    uint64_t gpus;
    atomic_int next_ordinal;
} measurement;

/* A GPU that is too full for a context, or is another process's alone, has nothing free for us. */
static rankrun_status measure_in_contexts(void *context)
{
    measurement *self = context;
    for (int ordinal; (ordinal = self->next_ordinal++) < self->list->count;) {
        gpu_info *gpu = &self->list->gpus[ordinal];
        size_t free_bytes, total_bytes;
        if (!(self->gpus >> ordinal & 1) || device_enter(ordinal) != RANKRUN_OK)
            continue;
        if (cuda.cudaMemGetInfo(&free_bytes, &total_bytes) == cudaSuccess)
            gpu->free_bytes = size_min(free_bytes + gpu->context_bytes, total_bytes);
        device_leave();
    }
    return RANKRUN_OK;
}

/* Contexts are slow to create, so they are a last resort, and are all created at once. */
static rankrun_status measure_free(uint64_t gpus, gpu_list *list)
{
    measurement rest = {.list = list};
    for (int i = 0; i < list->count; i++)
        if (gpus >> i & 1 && !nvml_read_free_bytes(&list->gpus[i].device, &list->gpus[i].free_bytes))
            rest.gpus |= (uint64_t)1 << i;
    return parallel_run((size_t)__builtin_popcountll(rest.gpus), measure_in_contexts, &rest);
}

/* Under the Multi-Process Service, its server is the one process that exclusive mode admits, and it serves many. */
static bool mps_may_be_running(void)
{
    return getenv("CUDA_MPS_PIPE_DIRECTORY") || access("/tmp/nvidia-mps/control", F_OK) == 0;
}

static rankrun_status describe(int ordinal, gpu_info *gpu)
{
    rankrun_status status = device_identify(ordinal, &gpu->device);
    if (status != RANKRUN_OK)
        return status;
    CUdevice handle;
    size_t total_bytes = 0;
    CUresult result = cuda.cuDeviceGet(&handle, ordinal);
    if (result == CUDA_SUCCESS)
        result = cuda.cuDeviceGetName(gpu->name, sizeof gpu->name, handle);
    if (result == CUDA_SUCCESS)
        result = cuda.cuDeviceTotalMem(&total_bytes, handle);
    gpu->total_bytes = total_bytes;
    gpu->context_bytes = CONTEXT_BYTES_PER_THREAD *
                         (uint64_t)device_attribute(ordinal, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) *
                         (uint64_t)device_attribute(ordinal, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
    gpu->is_exclusive =
        device_attribute(ordinal, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE) == CU_COMPUTEMODE_EXCLUSIVE_PROCESS &&
        !mps_may_be_running();

    runtime_ignore(cuda.cudaDeviceGetPCIBusId(gpu->pci_address, sizeof gpu->pci_address, ordinal));
    for (char *letter = gpu->pci_address; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    gpu->has_vmm = device_has_vmm(ordinal);
    for (int holder = 0; holder < cuda.device_count; holder++)
        gpu->peers |= (uint64_t)device_reaches(ordinal, holder) << holder;
    return driver_check(result, "describe the GPU");
}

static rankrun_status survey(uint64_t measured_gpus, gpu_list *list)
{
    rankrun_status status = runtime_start();
    list->is_known_empty = runtime_found_no_gpu();
    for (int i = 0; status == RANKRUN_OK && i < cuda.device_count; i++)
        status = describe(i, &list->gpus[i]);
    if (status != RANKRUN_OK)
        return status;
    list->count = cuda.device_count;
    runtime_ignore(cuda.cudaRuntimeGetVersion(&list->runtime_version));
    runtime_ignore(cuda.cudaDriverGetVersion(&list->driver_version));
    return measure_free(measured_gpus, list);
}

static rankrun_status survey_in_child(uint64_t measured_gpus, findings *found)
{
    pid_t child = fork();
    if (child < 0)
        return error_system("cannot start a process to list the GPUs");
    if (child == 0) {
        found->status = survey(measured_gpus, &found->list);
        snprintf(found->failure, sizeof found->failure, "%s", rankrun_last_error());
        found->is_complete = true;
        _exit(EXIT_SUCCESS);
    }
    /* Where SIGCHLD is ignored this fails, but only once the child has ended. */
    TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    if (!found->is_complete)
        return error_set(RANKRUN_E_CUDA, "the process that lists the GPUs died; check that nvidia-smi works");
    return found->status == RANKRUN_OK ? RANKRUN_OK : error_set(found->status, "%s", found->failure);
}

rankrun_status cuda_list_gpus(uint64_t measured_gpus, gpu_list *result)
{
    *result = (gpu_list){0};
    findings *found = mmap(NULL, sizeof *found, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (found == MAP_FAILED)
        return error_system("cannot list the GPUs");
    rankrun_status status = survey_in_child(measured_gpus, found);
    if (status == RANKRUN_OK)
        *result = found->list;
    else
        result->is_known_empty = found->list.is_known_empty;
    munmap(found, sizeof *found);
    return status;
}
