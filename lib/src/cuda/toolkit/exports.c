/* The allocations that this process has exported, each kept until its last lease closes. */
#include "cuda/toolkit/exports.h"

#include <pthread.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/queue.h>

#include "base/scoped.h"
#include "cuda/toolkit/fill.h"
#include "ipc/socket.h"

_Static_assert(sizeof(cudaIpcMemHandle_t) == sizeof((segment_info){0}.handle), "a segment carries a whole handle");

typedef struct leased {
    LIST_ENTRY(leased) link;
    block memory;
    cudaIpcMemHandle_t handle;
    int watched_fd;
} leased;

/* A forked child never takes this lock, since it cannot start the runtime. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, leased) allocations;
static size_t allocation_count;
static int epoll_fd = -1;
static bool is_watched;

static rankrun_status watch_lease(leased *entry, int *lease_fd)
{
    int ends[2];
    if (epoll_fd < 0)
        epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (epoll_fd < 0 || !socket_pair(ends))
        return error_system("cannot make a lease on GPU memory");
    scoped_fd watched_fd = ends[0];
    scoped_fd given_fd = ends[1];
    /* Nothing is ever sent on a lease, and gVisor shows a closed peer only as readable. */
    struct epoll_event hang_up = {.events = EPOLLIN, .data.ptr = entry};
    if (epoll_ctl(epoll_fd, EPOLL_CTL_ADD, watched_fd, &hang_up) < 0)
        return error_system("cannot watch a lease on GPU memory");
    entry->watched_fd = fd_take(&watched_fd);
    *lease_fd = fd_take(&given_fd);
    LIST_INSERT_HEAD(&allocations, entry, link);
    allocation_count++;
    return RANKRUN_OK;
}

/* On success the block belongs to the list. */
static rankrun_status export_with_lease(block *memory, segment *result)
{
    cudaIpcMemHandle_t handle;
    rankrun_status status = runtime_check(cuda.cudaIpcGetMemHandle(&handle, memory->base), "export GPU memory");
    if (status != RANKRUN_OK)
        return error_set(status, "%s; \"rankrun --doctor\" tests CUDA IPC on this machine", rankrun_last_error());
    leased *entry = malloc(sizeof *entry);
    if (!entry)
        return error_no_memory();
    *entry = (leased){.memory = *memory, .handle = handle};
    pthread_mutex_lock(&lock);
    status = watch_lease(entry, &result->fd);
    pthread_mutex_unlock(&lock);
    if (status != RANKRUN_OK) {
        free(entry);
        return status;
    }
    memcpy(result->info.handle, &handle, sizeof handle);
    *memory = (block){0};
    return RANKRUN_OK;
}

rankrun_status exports_create(uint64_t size_bytes, const contents *source, rankrun_policy policy,
                              const device_id *device, segment *result)
{
    int ordinal;
    rankrun_status status = device_locate(device, &ordinal);
    if (status == RANKRUN_OK)
        status = device_enter(ordinal);
    if (status != RANKRUN_OK)
        return status;
    exports_collect();

    bool is_vmm = policy == RANKRUN_READONLY;
    segment made = {.fd = -1,
                    .info = {.size_bytes = size_bytes,
                             .kind = is_vmm ? SEGMENT_GPU_VMM : SEGMENT_GPU_IPC,
                             .is_live = policy == RANKRUN_SHARED,
                             .device = *device}};
    block memory = {0};
    status = is_vmm ? block_allocate_vmm(ordinal, size_bytes, &memory, &made.fd)
                    : block_allocate(ordinal, size_bytes, &memory);
    if (status == RANKRUN_OK && source)
        status = fill_memory(memory.base, ordinal, source);
    if (status == RANKRUN_OK && is_vmm)
        memcpy(made.info.handle, &memory.size_bytes, sizeof memory.size_bytes);
    else if (status == RANKRUN_OK)
        status = export_with_lease(&memory, &made);
    block_free(&memory);
    device_leave();

    if (status == RANKRUN_OK)
        *result = made;
    else
        fd_close(&made.fd);
    return status;
}

uint64_t exports_vmm_bytes(const segment_info *info)
{
    uint64_t size_bytes;
    memcpy(&size_bytes, info->handle, sizeof size_bytes);
    return size_bytes;
}

block exports_find(const segment_info *info)
{
    block found = {0};
    pthread_mutex_lock(&lock);
    for (leased *entry = LIST_FIRST(&allocations); entry && !found.base; entry = LIST_NEXT(entry, link))
        if (memcmp(&entry->handle, info->handle, sizeof entry->handle) == 0)
            found = entry->memory;
    pthread_mutex_unlock(&lock);
    return found;
}

static void discard(leased *entry)
{
    /* Closing alone would not end the watch while a forked child has a copy of the descriptor. */
    epoll_ctl(epoll_fd, EPOLL_CTL_DEL, entry->watched_fd, NULL);
    fd_close(&entry->watched_fd);
    LIST_REMOVE(entry, link);
    allocation_count--;
    if (device_enter(entry->memory.ordinal) == RANKRUN_OK) {
        block_free(&entry->memory);
        device_leave();
    }
    free(entry);
}

size_t exports_collect(void)
{
    pthread_mutex_lock(&lock);
    struct epoll_event ended;
    while (allocation_count > 0 && epoll_wait(epoll_fd, &ended, 1, 0) == 1)
        discard(ended.data.ptr);
    size_t remaining = allocation_count;
    if (remaining == 0 && !is_watched)
        fd_close(&epoll_fd);
    pthread_mutex_unlock(&lock);
    return remaining;
}

int exports_watch(void)
{
    is_watched = true;
    return epoll_fd = epoll_create1(EPOLL_CLOEXEC);
}
