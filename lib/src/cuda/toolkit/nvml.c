/* Calls NVML, whose header is not among those that the build needs. */
#include "cuda/toolkit/nvml.h"

#include <dlfcn.h>
#include <stdio.h>

typedef struct {
    unsigned long long total_bytes;
    unsigned long long free_bytes;
    unsigned long long used_bytes;
} nvml_memory;

bool nvml_read_free_bytes(const device_id *device, uint64_t *free_bytes)
{
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return false;
    int (*start)(void) = dlsym(library, "nvmlInit_v2");
    int (*find)(const char *uuid, void **gpu) = dlsym(library, "nvmlDeviceGetHandleByUUID");
    int (*measure)(void *gpu, nvml_memory *memory) = dlsym(library, "nvmlDeviceGetMemoryInfo");

    char uuid[48] = "GPU-", *end = uuid + strlen(uuid);
    for (size_t i = 0; i < sizeof device->bytes; i++)
        end += sprintf(end, "%s%02x", i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "", device->bytes[i]);
    void *gpu;
    nvml_memory memory;
    if (!start || !find || !measure || start() != 0 || find(uuid, &gpu) != 0 || measure(gpu, &memory) != 0)
        return false;
    *free_bytes = memory.free_bytes;
    return true;
}
