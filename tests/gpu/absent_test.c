/* A build without the CUDA toolkit. Every build has this test, with the sources that such a build would use. */
#include <stdlib.h>

#include "cuda/cuda.h"
#include "placement/machine.h"
#include "support/harness.h"

TEST(asking_for_a_gpu_says_that_the_toolkit_was_missing)
{
    static gpu_list gpus;
    device_id device = {{1}};
    contents source = {.size_bytes = 1};
    const char *reason = "built without the CUDA toolkit";
    assert_fails(cuda_list_gpus(GPUS_ALL, &gpus), RANKRUN_E_UNSUPPORTED, reason);
    assert_fails(cuda_backend.identify(0, &device), RANKRUN_E_UNSUPPORTED, reason);
    assert_fails(cuda_backend.publish(&source, RANKRUN_SHARED, &device, &(segment){0}), RANKRUN_E_UNSUPPORTED, reason);
    assert_fails(cuda_backend.allocate(&source, &device, &(region){0}), RANKRUN_E_UNSUPPORTED, reason);
}

/* The test's folder stands for the root of the file system. */
TEST(a_build_without_the_toolkit_is_a_fault_only_where_there_is_a_driver)
{
    static machine host;
    const id_mask cpus = {0};
    unsetenv("RANKRUN_CUDART");
    unsetenv("CUDA_VISIBLE_DEVICES");
    assert_ok(machine_probe_under(".", &cpus, MACHINE_GPUS, GPUS_NONE, &host));
    ck_assert(!host.is_cuda_broken);
    test_write_file("dev/nvidiactl", "");
    assert_ok(machine_probe_under(".", &cpus, MACHINE_GPUS, GPUS_NONE, &host));
    ck_assert(host.is_cuda_broken);
    assert_contains(host.no_gpu_reason.text, "built without the CUDA toolkit");
}
