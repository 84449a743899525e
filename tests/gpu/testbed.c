/* Sets up a machine, an owner and client processes for the GPU tests. */
#include "testbed.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/io.h"
#include "base/scoped.h"
#include "ipc/socket.h"
#include "probe.h"

gpu_list gpus;
static pid_t owner_pid;
static int allocator_fd = -1;

static bool is_standin(void)
{
    const char *runtime = getenv("RANKRUN_CUDART");
    ck_assert_msg(runtime, "set RANKRUN_CUDART to the runtime to test, as ctest does");
    return strstr(runtime, "cuda_standin") != NULL;
}

void testbed_require_standin(void)
{
    if (!is_standin())
        test_skip("it needs a machine that only the stand-in can be");
}

void testbed_require_idle(void)
{
    if (getenv("TEST_GPU_IS_BUSY"))
        test_skip("it needs an idle GPU");
}

void testbed_open(int gpu_count)
{
    if (is_standin()) {
        ck_assert_int_eq(mkdir("machine", 0777), 0);
        char *folder = realpath("machine", NULL);
        setenv("STANDIN_DIR", test_format("%s", folder), 1);
        free(folder);
        unsetenv("CUDA_VISIBLE_DEVICES");
        assert_ok(cuda_list_gpus(GPUS_ALL, &gpus));
    } else if (cuda_list_gpus(GPUS_ALL, &gpus) != RANKRUN_OK) {
        test_skip(rankrun_last_error());
    }
    if (gpus.count < gpu_count)
        test_skip(test_format("it needs %d GPUs", gpu_count));
}

void testbed_check_rules(void)
{
    if (access("machine/violations", F_OK) == 0)
        ck_abort_msg("a rule of CUDA's was broken: %s", test_read_file("machine/violations"));
}

pid_t testbed_spawn(void (*body)(int argument), int argument)
{
    pid_t child = fork();
    ck_assert_int_ge(child, 0);
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        body(argument);
        _exit(EXIT_SUCCESS);
    }
    return child;
}

void testbed_join(pid_t child)
{
    int status = 0;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    testbed_check_rules();
    ck_assert_msg(status == 0, "a child process ended with wait status %#x", status);
}

void testbed_run(void (*body)(int argument), int argument)
{
    testbed_join(testbed_spawn(body, argument));
}

static rankrun_status open_allocator(void *context, int *copy_fd)
{
    (void)context;
    *copy_fd = fcntl(allocator_fd, F_DUPFD_CLOEXEC, 0);
    return *copy_fd >= 0 ? RANKRUN_OK : error_system("cannot copy the allocator socket");
}

static void serve(int owner_fd)
{
    fd_close(&allocator_fd);
    ck_assert_int_eq(cuda_owner_serve(owner_fd), 0);
}

pid_t testbed_start_owner(void)
{
    int ends[2];
    ck_assert(socket_pair(ends));
    allocator_fd = ends[0];
    owner_pid = testbed_spawn(serve, ends[1]);
    close(ends[1]);
    cuda_set_allocator(open_allocator, NULL);
    return owner_pid;
}

void testbed_stop_owner(void)
{
    fd_close(&allocator_fd);
    if (owner_pid > 0)
        testbed_join(owner_pid);
}

void testbed_kill_owner(void)
{
    ck_assert_int_eq(kill(owner_pid, SIGKILL), 0);
    ck_assert_int_eq(waitpid(owner_pid, NULL, 0), owner_pid);
    owner_pid = 0;
}

uint64_t testbed_settled_free_bytes(int ordinal)
{
    /* Before it gives up on an allocation, the owner frees all that it can. */
    segment never;
    contents too_much = {.size_bytes = UINT64_MAX};
    assert_fails(cuda_backend.publish(&too_much, RANKRUN_CLONE, &gpus.gpus[ordinal].device, &never), RANKRUN_E_LIMIT,
                 "not enough memory");
    probe_start();
    return probe_free_bytes(ordinal);
}

uint8_t testbed_pattern(uint64_t offset_bytes, int seed)
{
    return (uint8_t)(offset_bytes + offset_bytes / 251 + (offset_bytes >> 20) + (unsigned)seed);
}

segment testbed_publish(uint64_t size_bytes, int seed, rankrun_policy policy, int ordinal)
{
    uint8_t *bytes = malloc(size_bytes);
    ck_assert_ptr_nonnull(bytes);
    for (uint64_t i = 0; i < size_bytes; i++)
        bytes[i] = testbed_pattern(i, seed);
    scoped_fd file_fd = io_memfd_sealed("pattern", bytes, size_bytes);
    free(bytes);
    piece all = {.size_bytes = size_bytes, .file_fd = file_fd};
    contents source = {.size_bytes = size_bytes, .pieces = &all, .piece_count = 1};
    segment made;
    assert_ok(cuda_backend.publish(&source, policy, &gpus.gpus[ordinal].device, &made));
    return made;
}

region testbed_attach(const segment *from, rankrun_policy policy, int ordinal)
{
    region held;
    assert_ok(cuda_backend.attach(from, 0, from->info.size_bytes, policy, &gpus.gpus[ordinal].device, &held));
    return held;
}

void testbed_assert_pattern(const region *held, uint64_t offset_bytes, int seed)
{
    uint8_t *bytes = calloc(held->size_bytes, 1);
    ck_assert_ptr_nonnull(bytes);
    assert_ok(cuda_backend.read(bytes, held->base, held->size_bytes));
    uint64_t right_bytes = 0;
    while (right_bytes < held->size_bytes && bytes[right_bytes] == testbed_pattern(offset_bytes + right_bytes, seed))
        right_bytes++;
    free(bytes);
    ck_assert_uint_eq(right_bytes, held->size_bytes);
}

int testbed_count_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    ck_assert_ptr_nonnull(folder);
    int count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}
