/* What --doctor reports on sound and broken machines. */
#include <stdio.h>

#include "base/scoped.h"
#include "doctor/doctor.h"
#include "testbed.h"

static void run_doctor(int expected_status)
{
    ck_assert_ptr_nonnull(freopen("report", "w", stdout));
    int status = doctor_run();
    fflush(stdout);
    ck_assert_msg(status == expected_status, "status %d after:\n%s", status, test_read_file("report"));
}

static char *report_with_status(int expected_status)
{
    testbed_run(run_doctor, expected_status);
    return test_read_file("report");
}

TEST(each_gpu_gets_a_round_trip)
{
    testbed_open(1);
    char *report = report_with_status(0);
    assert_contains(report, "memfd: ok");
    for (int i = 0; i < gpus.count; i++) {
        report = strstr(report, test_format("\nGPU %d: %s", i, gpus.gpus[i].name));
        assert_contains(report, "CUDA IPC: ok");
    }
}

TEST(broken_ipc_is_a_fault)
{
    testbed_require_standin();
    setenv("STANDIN_NO_IPC", "1", 1);
    testbed_open(1);
    char *report = report_with_status(1);
    assert_contains(report, "CUDA IPC: FAILED: cannot export GPU memory");
    assert_contains(report, "readonly: ok");
}

TEST(an_owner_that_does_not_end_well_is_a_fault)
{
    testbed_require_standin();
    setenv("STANDIN_FREE_CRASHES", "1", 1);
    testbed_open(1);
    setenv("STANDIN_GPUS", "1", 1);
    assert_contains(report_with_status(1), "CUDA IPC: FAILED: the process that owned the memory did not free it");
}

TEST(peer_access_that_is_claimed_and_does_not_work_is_a_fault)
{
    testbed_require_standin();
    setenv("STANDIN_FALSE_PEERS", "1", 1);
    testbed_open(3);
    char *report = report_with_status(1);
    assert_contains(report, "reading GPU 1: ok");
    assert_contains(strstr(report, "\nGPU 2: "), "reading GPU 0: FAILED");
}

TEST(a_runtime_that_cannot_be_loaded_is_a_fault)
{
    unsetenv("CUDA_VISIBLE_DEVICES");
    setenv("RANKRUN_CUDART", "/nowhere/libcudart.so", 1);
    assert_contains(report_with_status(1), "GPUs: FAILED: cannot load the CUDA runtime");
}

TEST(having_no_gpu_is_explained_and_is_no_fault)
{
    testbed_require_standin();
    setenv("STANDIN_DRIVER_VERSION", "0", 1);
    char *report = report_with_status(0);
    assert_contains(report, "GPUs: none: no NVIDIA driver");
    assert_contains(report, "huge pages for the model: ");
    assert_contains(report, "open files (ulimit -n): ");
}
