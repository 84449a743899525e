/* Finds out whether this process has initialised CUDA. A program may have done so in a build without the toolkit. */
#include "cuda/cuda.h"

#include <dlfcn.h>

enum {
    DRIVER_SUCCESS = 0
};

bool cuda_is_initialised(void)
{
    /* Every runtime, a statically linked one too, works through this library. */
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (driver == NULL)
        return false;

    /* Unlike the runtime's, the driver's call initialises nothing: it fails until cuInit() has succeeded. */
    int (*count_devices)(int *count) = dlsym(driver, "cuDeviceGetCount");
    int count = 0;
    bool is_initialised = count_devices != NULL && count_devices(&count) == DRIVER_SUCCESS;
    dlclose(driver);
    return is_initialised;
}
