/* Describes each GPU, and hands memory on it from an owner to another process, as a job does. */
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "doctor/checks.h"
#include "launcher_api/ipc.h"
#include "process/child.h"
#include "process/gpu_owner.h"

enum {
    SAMPLE_BYTES = 4096,
    ROUND_TRIP_LIMIT_S = 60
};

/* What the importer tells the doctor, in memory that they share. */
typedef struct {
    bool has_worked;
    char failure[1024];
} round_trip_result;

static rankrun_status import_sample(const device_id *holder, const device_id *device, rankrun_policy policy)
{
    uint8_t sample[SAMPLE_BYTES], seen[SAMPLE_BYTES] = {0};
    for (size_t i = 0; i < sizeof sample; i++)
        sample[i] = (uint8_t)(i % 251);
    scoped_fd file_fd = io_memfd_sealed("rankrun-sample", sample, sizeof sample);
    if (file_fd < 0)
        return error_system("cannot make a sample");
    piece all = {.size_bytes = sizeof sample, .file_fd = file_fd};
    contents source = {.size_bytes = sizeof sample, .pieces = &all, .piece_count = 1};
    segment made;
    rankrun_status status = cuda_backend.publish(&source, policy, holder, &made);
    if (status != RANKRUN_OK)
        return status;

    region held = {0};
    status = cuda_backend.attach(&made, 0, sizeof sample, policy, device, &held);
    if (status == RANKRUN_OK)
        status = cuda_backend.read(seen, held.base, sizeof seen);
    cuda_backend.detach(&held);
    fd_close(&made.fd);
    if (status == RANKRUN_OK && memcmp(seen, sample, sizeof sample) != 0)
        return error_set(RANKRUN_E_CUDA, "the bytes changed on their way");
    return status;
}

/* The child cannot outlive the doctor, nor hang for ever in a broken driver. */
static pid_t fork_helper(void)
{
    fflush(stdout);
    pid_t child = fork();
    if (child == 0) {
        sigset_t none;
        sigemptyset(&none);
        sigprocmask(SIG_SETMASK, &none, NULL);
        signal(SIGALRM, SIG_DFL);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        alarm(ROUND_TRIP_LIMIT_S);
    }
    return child;
}

static void run_round_trip(const device_id *holder, const device_id *device, rankrun_policy policy,
                           round_trip_result *found)
{
    int ends[2] = {-1, -1};
    pid_t owner = socket_pair(ends) ? fork_helper() : -1;
    if (owner == 0) {
        fd_close(&ends[0]);
        _exit(cuda_owner_serve(ends[1]));
    }
    fd_close(&ends[1]);
    pid_t importer = owner > 0 ? fork_helper() : -1;
    if (importer == 0) {
        gpu_owner_use(&ends[0]);
        found->has_worked = import_sample(holder, device, policy) == RANKRUN_OK;
        snprintf(found->failure, sizeof found->failure, "%s", rankrun_last_error());
        _exit(EXIT_SUCCESS);
    }
    if (importer < 0)
        snprintf(found->failure, sizeof found->failure, "cannot start a process: %s", strerror(errno));
    else
        TEMP_FAILURE_RETRY(waitpid(importer, NULL, 0));
    fd_close(&ends[0]); /* which ends the owner */
    int wait_status = 0;
    if (owner > 0)
        TEMP_FAILURE_RETRY(waitpid(owner, &wait_status, 0));
    if (found->has_worked && wait_status != 0) {
        found->has_worked = false;
        snprintf(found->failure, sizeof found->failure,
                 "the process that owned the memory did not free it and exit once nobody used it: it %s",
                 child_ending_text(wait_status).text);
    }
}

static bool check_round_trip(const char *label, const device_id *holder, const device_id *device, rankrun_policy policy)
{
    round_trip_result *found = mmap(NULL, sizeof *found, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (found == MAP_FAILED) {
        printf("  %s: FAILED: out of memory\n", label);
        return false;
    }
    snprintf(found->failure, sizeof found->failure, "the importing process crashed, or took over %d s",
             ROUND_TRIP_LIMIT_S);
    run_round_trip(holder, device, policy, found);
    bool has_worked = found->has_worked;
    if (has_worked)
        printf("  %s: ok (a round trip between two processes)\n", label);
    else
        printf("  %s: FAILED: %s\n", label, found->failure);
    munmap(found, sizeof *found);
    return has_worked;
}

static void print_gpu(const machine *host, int ordinal)
{
    const gpu_info *gpu = &host->gpus.gpus[ordinal];
    printf("GPU %d: %s, %s of %s free, PCI %s", ordinal, gpu->name, text_bytes(gpu->free_bytes).text,
           text_bytes(gpu->total_bytes).text, gpu->pci_address);
    if (host->gpu_nodes[ordinal] >= 0)
        printf(", NUMA node %d", host->gpu_nodes[ordinal]);
    putchar('\n');
    if (host->gpus.count == 1)
        return;
    uint64_t peers = gpu->peers & ~((uint64_t)1 << ordinal);
    printf("  peer access to:%s", peers ? "" : " no other GPU");
    for (int other = 0; other < host->gpus.count; other++)
        if (peers >> other & 1)
            printf(" %d", other);
    putchar('\n');
}

/* A driver may offer peer access over a link that drops the data. The first peer is the one that a job would read. */
static bool check_first_peer(const gpu_list *list, int ordinal)
{
    const gpu_info *gpu = &list->gpus[ordinal];
    uint64_t peers = gpu->peers & ~((uint64_t)1 << ordinal);
    if (!peers)
        return true;
    int peer = __builtin_ctzll(peers);
    char label[32];
    snprintf(label, sizeof label, "reading GPU %d", peer);
    return check_round_trip(label, &list->gpus[peer].device, &gpu->device, RANKRUN_SHARED);
}

bool doctor_check_gpus(const machine *host)
{
    const gpu_list *list = &host->gpus;
    if (list->count == 0) {
        printf("GPUs: %s: %s\n", host->is_cuda_broken ? "FAILED" : "none", host->no_gpu_reason.text);
        return !host->is_cuda_broken;
    }
    printf("CUDA: runtime %d.%d, driver %d.%d\n", list->runtime_version / 1000, list->runtime_version % 1000 / 10,
           list->driver_version / 1000, list->driver_version % 1000 / 10);
    bool is_healthy = true;
    for (int ordinal = 0; ordinal < list->count; ordinal++) {
        const gpu_info *gpu = &list->gpus[ordinal];
        print_gpu(host, ordinal);
        if (!check_round_trip("CUDA IPC", &gpu->device, &gpu->device, RANKRUN_SHARED)) {
            puts("  CUDA IPC does not work on Tegra, between MIG instances, in exclusive compute mode, or on some "
                 "versions of WSL");
            is_healthy = false;
        }
        is_healthy = check_first_peer(list, ordinal) && is_healthy;
        if (gpu->has_vmm)
            is_healthy = check_round_trip("readonly", &gpu->device, &gpu->device, RANKRUN_READONLY) && is_healthy;
        else
            puts("  readonly: not available, since the GPU lacks CUDA's virtual memory API");
    }
    return is_healthy;
}
