/* A build without the CUDA toolkit. Every build has this test, with the sources that such a build would use. */
#include "cuda/cuda.h"
#include "support/harness.h"

TEST(asking_for_a_gpu_says_that_the_toolkit_was_missing)
{
    static gpu_list gpus;
    device_id device = {{1}};
    contents source = {.size_bytes = 1};
    const char *reason = "built without the CUDA toolkit";
    assert_fails(cuda_list_gpus(&gpus), RANKRUN_E_UNSUPPORTED, reason);
    assert_fails(cuda_backend.identify(0, &device), RANKRUN_E_UNSUPPORTED, reason);
    assert_fails(cuda_backend.publish(&source, RANKRUN_SHARED, &device, &(segment){0}), RANKRUN_E_UNSUPPORTED, reason);
    assert_fails(cuda_backend.allocate(&source, &device, &(region){0}), RANKRUN_E_UNSUPPORTED, reason);
}
