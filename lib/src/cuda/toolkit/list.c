/* Lists the GPUs from a child process, since a process that has asked CUDA anything cannot fork children that use it.
 */
#include <ctype.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/scoped.h"
#include "cuda/toolkit/device.h"

typedef struct {
    gpu_list list;
    bool is_complete;
    rankrun_status status;
    char failure[1024];
} findings;

/* This needs a context. A GPU that is too full for one, or is another process's alone, has nothing free for us. */
static void *measure_free(void *gpu_address)
{
    gpu_info *gpu = gpu_address;
    size_t free_bytes = 0, total_bytes = 0;
    int ordinal = device_find(&gpu->device);
    if (ordinal >= 0 && device_enter(ordinal) == RANKRUN_OK) {
        runtime_ignore(cuda.cudaMemGetInfo(&free_bytes, &total_bytes));
        device_leave();
    }
    gpu->free_bytes = free_bytes;
    return NULL;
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
    int mode = CU_COMPUTEMODE_DEFAULT;
    if (result == CUDA_SUCCESS)
        result = cuda.cuDeviceGetAttribute(&mode, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, handle);
    gpu->is_exclusive = mode == CU_COMPUTEMODE_EXCLUSIVE_PROCESS && !mps_may_be_running();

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

    /* Contexts are slow to create, so all are created at once. */
    pthread_t threads[GPU_MAX_COUNT];
    int thread_count = 0;
    for (int i = 0; i < list->count; i++) {
        if (!(measured_gpus >> i & 1))
            continue;
        if (pthread_create(&threads[thread_count], NULL, measure_free, &list->gpus[i]) == 0)
            thread_count++;
        else
            measure_free(&list->gpus[i]);
    }
    for (int i = 0; i < thread_count; i++)
        pthread_join(threads[i], NULL);
    return RANKRUN_OK;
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
