/* A stand-in for NVIDIA's management library, for a test that puts its folder in LD_LIBRARY_PATH. */
#include "../standin.h"

#include <stdlib.h>

#pragma GCC visibility push(default)
int nvmlInit_v2(void);
int nvmlDeviceGetHandleByUUID(const char *uuid, void **gpu);
int nvmlDeviceGetMemoryInfo(void *gpu, unsigned long long total_free_and_used[3]);
#pragma GCC visibility pop

static char handles[MAX_GPUS];

int nvmlInit_v2(void)
{
    return 0;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, void **gpu)
{
    *gpu = &handles[(strtoul(uuid + sizeof "GPU", NULL, 16) & 0xf) % MAX_GPUS];
    return 0;
}

int nvmlDeviceGetMemoryInfo(void *gpu, unsigned long long total_free_and_used[3])
{
    total_free_and_used[0] = file_total_bytes();
    total_free_and_used[1] = file_free_bytes((int)((char *)gpu - handles));
    total_free_and_used[2] = total_free_and_used[0] - total_free_and_used[1];
    return 0;
}
