/* Each way in which a machine can lack a GPU has a message of its own. */
#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

#include "testbed.h"

TEST(a_missing_runtime_is_named)
{
    setenv("RANKRUN_CUDART", "/nowhere/libcudart.so", 1);
    assert_fails(cuda_list_gpus(GPUS_ALL, &gpus), RANKRUN_E_UNSUPPORTED, "/nowhere/libcudart.so");
    ck_assert_int_eq(gpus.count, 0);
}

TEST(a_library_that_is_no_runtime_is_refused)
{
    setenv("RANKRUN_CUDART", "libm.so.6", 1);
    assert_fails(cuda_list_gpus(GPUS_ALL, &gpus), RANKRUN_E_UNSUPPORTED, "is not a runtime of CUDA 12 or later");
}

TEST(the_real_runtime_without_a_driver_says_so)
{
    if (access(REAL_RUNTIME, R_OK) < 0 || dlopen("libcuda.so.1", RTLD_LAZY))
        test_skip("it needs a machine with libcudart and no driver");
    setenv("RANKRUN_CUDART", REAL_RUNTIME, 1);
    assert_fails(cuda_list_gpus(GPUS_ALL, &gpus), RANKRUN_E_UNSUPPORTED, "no NVIDIA driver is installed");
    assert_fails(cuda_backend.identify(0, &(device_id){0}), RANKRUN_E_UNSUPPORTED, "no NVIDIA driver is installed");
    ck_assert(!cuda_is_initialised());
}

static const char *const wheel_folders[] = {"lib/python3.12/site-packages/nvidia/cu13",
                                            "lib64/python3.12/site-packages/nvidia/cu13",
                                            "lib/python3.12/dist-packages/nvidia/cuda_runtime"};

TEST_EACH(the_runtime_is_found_among_a_pythons_wheels, sizeof wheel_folders / sizeof *wheel_folders)
{
    if (dlopen("libcuda.so.1", RTLD_LAZY))
        test_skip("it needs a machine with no driver");
    testbed_open(1);
    test_write_file(test_format("prefix/%s/lib/empty", wheel_folders[_i]), "");
    const char *runtime = getenv("RANKRUN_CUDART");
    ck_assert(runtime && symlink(runtime, test_format("prefix/%s/lib/libcudart.so.13", wheel_folders[_i])) == 0);
    unsetenv("RANKRUN_CUDART");
    ck_assert_int_ne(cuda_list_gpus(GPUS_NONE, &gpus), RANKRUN_OK);
    setenv("VIRTUAL_ENV", "prefix", 1);
    assert_ok(cuda_list_gpus(GPUS_NONE, &gpus));
}

TEST(an_old_driver_is_reported_with_both_versions)
{
    testbed_require_standin();
    setenv("STANDIN_DRIVER_VERSION", "11080", 1);
    assert_fails(cuda_list_gpus(GPUS_ALL, &gpus), RANKRUN_E_UNSUPPORTED, "supports CUDA 11.8, too old for the CUDA 1");
}

TEST(having_no_gpu_is_told_from_hiding_them_all)
{
    testbed_require_standin();
    unsetenv("CUDA_VISIBLE_DEVICES");
    setenv("STANDIN_GPUS", "0", 1);
    assert_fails(cuda_list_gpus(GPUS_ALL, &gpus), RANKRUN_E_UNSUPPORTED, "the NVIDIA driver finds no GPU");
    unsetenv("STANDIN_GPUS");
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    assert_fails(cuda_list_gpus(GPUS_ALL, &gpus), RANKRUN_E_UNSUPPORTED,
                 "no GPU is visible with CUDA_VISIBLE_DEVICES=\"\"");
}
