/* Finds and loads a CUDA runtime that the driver supports, and says why if there is none. */
#include "cuda/toolkit/runtime.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/forks.h"
#include "base/text.h"
#include "cuda/cuda.h"

/* Where NVIDIA's wheels lie under a Python's prefix. Debian says dist-packages, and Fedora lib64. */
#define WHEELS "lib*/python3*/*-packages/nvidia/cu*/lib"

enum {
    OLDEST_VERSION = 12000
};

cuda_calls cuda;

static struct {
    pthread_once_t once;
    atomic_bool is_started;
    bool is_settled; /* a runtime has reached the driver, so no other would fare better */
    bool found_no_gpu;
    uint32_t generation;
    rankrun_status status;
    char failure[1024];
} loading = {.once = PTHREAD_ONCE_INIT};

void runtime_ignore(cudaError_t result)
{
    if (result != cudaSuccess)
        cuda.cudaGetLastError();
}

rankrun_status runtime_check(cudaError_t result, const char *action)
{
    if (result == cudaSuccess)
        return RANKRUN_OK;
    runtime_ignore(result);
    return error_set(result == cudaErrorMemoryAllocation ? RANKRUN_E_LIMIT : RANKRUN_E_CUDA,
                     "cannot %s: %s (CUDA error %d)", action, cuda.cudaGetErrorString(result), (int)result);
}

rankrun_status runtime_check_after(rankrun_status status, cudaError_t result, const char *action)
{
    if (status == RANKRUN_OK)
        return runtime_check(result, action);
    runtime_ignore(result);
    return status;
}

rankrun_status driver_check(CUresult result, const char *action)
{
    if (result == CUDA_SUCCESS)
        return RANKRUN_OK;
    const char *meaning = NULL;
    cuda.cuGetErrorString(result, &meaning);
    return error_set(result == CUDA_ERROR_OUT_OF_MEMORY ? RANKRUN_E_LIMIT : RANKRUN_E_CUDA,
                     "cannot %s: %s (CUDA error %d)", action, meaning ? meaning : "unknown error", (int)result);
}

static rankrun_status refuse_forked_child(void)
{
    return error_set(RANKRUN_E_INVALID, "CUDA cannot be used in a process that was forked after CUDA was initialised; "
                                        "use the GPU in the parent, or fork before the first CUDA call");
}

static rankrun_status explain_missing_driver(void)
{
    int driver = 0, runtime = 0;
    cuda.cudaDriverGetVersion(&driver);
    cuda.cudaRuntimeGetVersion(&runtime);
    loading.found_no_gpu = driver == 0;
    if (driver == 0)
        return error_set(RANKRUN_E_UNSUPPORTED, "no NVIDIA driver is installed (libcuda.so.1 is missing); install it, "
                                                "start the container with its GPUs, or use the CPU");
    return error_set(RANKRUN_E_UNSUPPORTED,
                     "the NVIDIA driver supports CUDA %d.%d, too old for the CUDA %d.%d runtime; update the driver, or "
                     "set RANKRUN_CUDART to an older libcudart",
                     driver / 1000, driver % 1000 / 10, runtime / 1000, runtime % 1000 / 10);
}

static rankrun_status explain_no_gpu(void)
{
    loading.found_no_gpu = true;
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible)
        return error_set(RANKRUN_E_UNSUPPORTED,
                         "no GPU is visible with CUDA_VISIBLE_DEVICES=%s; change or unset it, or use the CPU",
                         text_quote(visible).text);
    return error_set(RANKRUN_E_UNSUPPORTED, "the NVIDIA driver finds no GPU; check nvidia-smi, or use the CPU");
}

static rankrun_status count_devices(void)
{
    int count = 0;
    cudaError_t result = cuda.cudaGetDeviceCount(&count);
    runtime_ignore(result);
    if (result == cudaErrorInsufficientDriver)
        return explain_missing_driver();
    loading.is_settled = true;
    loading.found_no_gpu = false;
    if (result == cudaErrorStubLibrary)
        return error_set(RANKRUN_E_UNSUPPORTED, "libcuda.so.1 is the toolkit's stub, not an NVIDIA driver; take the "
                                                "stubs folder out of LD_LIBRARY_PATH");
    if (result == cudaErrorNoDevice || (result == cudaSuccess && count == 0))
        return explain_no_gpu();
    if (result == cudaErrorInitializationError)
        return error_set(RANKRUN_E_CUDA, "cannot initialise CUDA (error 3), as happens in a process that was forked "
                                         "after CUDA was initialised; fork before the first CUDA call");
    cuda.device_count = count < GPU_MAX_COUNT ? count : GPU_MAX_COUNT;
    return runtime_check(result, "initialise CUDA");
}

static void *find_runtime_call(void *library, const char *name, const char **missing)
{
    void *call = dlsym(library, name);
    if (!call)
        *missing = name;
    return call;
}

static void *find_driver_call(void *library, const char *name, const char **missing)
{
    /* The first came with CUDA 12.5. The second gives the runtime's own version of a call, which before that is 12. */
    cudaError_t (*by_version)(const char *, void **, unsigned, unsigned long long, void *) =
        dlsym(library, "cudaGetDriverEntryPointByVersion");
    cudaError_t (*by_name)(const char *, void **, unsigned long long, void *) =
        dlsym(library, "cudaGetDriverEntryPoint");
    void *call = NULL;
    if (by_version)
        runtime_ignore(by_version(name, &call, OLDEST_VERSION, cudaEnableLegacyStream, NULL));
    else if (by_name)
        runtime_ignore(by_name(name, &call, cudaEnableLegacyStream, NULL));
    if (!call)
        *missing = name;
    return call;
}

#define FIND_RUNTIME_CALL(name) cuda.name = find_runtime_call(library, #name, &missing);
#define FIND_DRIVER_CALL(name) cuda.name = find_driver_call(library, #name, &missing);

static rankrun_status adopt(void *library, const char *path)
{
    const char *missing = NULL;
    RUNTIME_CALLS(FIND_RUNTIME_CALL)
    int version = 0;
    if (!missing)
        runtime_ignore(cuda.cudaRuntimeGetVersion(&version));
    if (missing || (version > 0 && version < OLDEST_VERSION))
        return error_set(RANKRUN_E_UNSUPPORTED, "%s is not a runtime of CUDA 12 or later; set RANKRUN_CUDART to one",
                         text_quote(path).text);

    rankrun_status status = count_devices();
    if (status != RANKRUN_OK)
        return status;
    DRIVER_CALLS(FIND_DRIVER_CALL)
    if (missing)
        return error_set(RANKRUN_E_UNSUPPORTED, "the NVIDIA driver lacks %s; update it", missing);
    return RANKRUN_OK;
}

/* A library that was tried is never unloaded, since a runtime registers exit handlers. */
static void try_library(const char *path, int flags)
{
    void *library = loading.is_settled ? NULL : dlopen(path, RTLD_NOW | RTLD_LOCAL | flags);
    if (library)
        loading.status = adopt(library, path);
}

static void try_pattern(const char *folder, const char *pattern)
{
    char full[2 * PATH_MAX];
    glob_t found;
    if (!folder || loading.is_settled)
        return;
    snprintf(full, sizeof full, "%s/%s/libcudart.so.1[2-9]", folder, pattern);
    if (glob(full, 0, NULL, &found) == 0)
        for (size_t i = found.gl_pathc; i > 0; i--)
            try_library(found.gl_pathv[i - 1], 0);
    globfree(&found);
}

/* NVIDIA's wheels, in the Python environment that this code is installed in. */
static void try_wheels(void)
{
    Dl_info self;
    char folder[PATH_MAX];
    bool is_library = dladdr(&loading, &self) && self.dli_fname && strstr(self.dli_fname, ".so");
    if (!realpath(is_library ? self.dli_fname : "/proc/self/exe", folder))
        return;
    *strrchr(folder, '/') = '\0';
    try_pattern(folder, "../nvidia/cu*/lib");
    try_pattern(folder, "../../nvidia/cu*/lib");
    try_pattern(folder, "../" WHEELS);
}

/* Wheels come before the system's runtime: a framework that is imported later gets whichever copy of that name is
 * loaded, and may need the one that it was installed with. */
static void search(void)
{
    loading.status = error_set(RANKRUN_E_UNSUPPORTED,
                               "the CUDA runtime (libcudart.so.13 or libcudart.so.12) was not found; install it, or "
                               "set RANKRUN_CUDART to its path");
    try_library("libcudart.so.13", RTLD_NOLOAD);
    try_library("libcudart.so.12", RTLD_NOLOAD);
    try_wheels();
    try_library("libcudart.so.13", 0);
    try_library("libcudart.so.12", 0);
    try_pattern(secure_getenv("VIRTUAL_ENV"), WHEELS);
    try_pattern(secure_getenv("CONDA_PREFIX"), WHEELS);
    try_pattern(secure_getenv("CONDA_PREFIX"), "lib");
    try_pattern(secure_getenv("CUDA_HOME"), "lib64");
    try_pattern("/usr/local", "cuda*/lib64");
    try_pattern(secure_getenv("HOME"), ".local/" WHEELS);
    try_pattern("/usr/local", WHEELS);
    try_pattern("/usr", WHEELS);
}

static rankrun_status adopt_chosen(const char *path)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (library)
        return adopt(library, path);
    return error_set(RANKRUN_E_UNSUPPORTED,
                     "cannot load the CUDA runtime that RANKRUN_CUDART names: %s; correct or unset it",
                     text_quote(dlerror()).text);
}

static void load(void)
{
    const char *chosen = secure_getenv("RANKRUN_CUDART");
    if (chosen && *chosen)
        loading.status = adopt_chosen(chosen);
    else
        search();
    snprintf(loading.failure, sizeof loading.failure, "%s", rankrun_last_error());
    loading.generation = process_generation();
    loading.is_started = loading.status == RANKRUN_OK;
}

rankrun_status runtime_start(void)
{
    pthread_once(&loading.once, load);
    if (loading.status != RANKRUN_OK)
        return error_set(loading.status, "%s", loading.failure);
    return loading.generation == process_generation() ? RANKRUN_OK : refuse_forked_child();
}

bool runtime_is_started(void)
{
    return loading.is_started;
}

bool runtime_found_no_gpu(void)
{
    return loading.found_no_gpu;
}
