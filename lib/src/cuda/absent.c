/* What stands in for the GPU code in a build without the CUDA toolkit's headers: each call says so. */
#include "cuda/cuda.h"

#ifndef RANKRUN_HAS_CUDA

#include "base/error.h"

#define UNUSED __attribute__((unused))

static rankrun_status refuse(void)
{
    return error_set(RANKRUN_E_UNSUPPORTED, "this rankrun was built without the CUDA toolkit; install the toolkit and "
                                            "build again with -DRANKRUN_CUDA=ON, or use the CPU");
}

static rankrun_status absent_identify(UNUSED int ordinal, UNUSED device_id *device)
{
    return refuse();
}

static rankrun_status absent_locate(UNUSED const device_id *device, UNUSED int *ordinal)
{
    return refuse();
}

static rankrun_status absent_publish(UNUSED const contents *source, UNUSED rankrun_policy policy,
                                     UNUSED const device_id *device, UNUSED segment *result)
{
    return refuse();
}

static rankrun_status absent_attach(UNUSED const segment *from, UNUSED uint64_t offset_bytes,
                                    UNUSED uint64_t size_bytes, UNUSED rankrun_policy policy,
                                    UNUSED const device_id *device, UNUSED region *result)
{
    return refuse();
}

static rankrun_status absent_allocate(UNUSED const contents *source, UNUSED const device_id *device,
                                      UNUSED region *result)
{
    return refuse();
}

static rankrun_status absent_read(UNUSED void *to, UNUSED const void *from, UNUSED size_t size_bytes)
{
    return refuse();
}

static void absent_detach(region *self)
{
    *self = (region){0};
}

const backend cuda_backend = {
    .identify = absent_identify,
    .locate = absent_locate,
    .publish = absent_publish,
    .attach = absent_attach,
    .allocate = absent_allocate,
    .read = absent_read,
    .detach = absent_detach,
};

rankrun_status cuda_list_gpus(UNUSED uint64_t measured_gpus, gpu_list *result)
{
    *result = (gpu_list){0};
    return refuse();
}

int cuda_owner_serve(UNUSED int allocator_fd)
{
    return (int)refuse();
}

void cuda_set_allocator(UNUSED rankrun_status (*open_allocator)(void *context, int *allocator_fd), UNUSED void *context)
{
}

bool cuda_has_allocator(void)
{
    return false;
}

#endif
