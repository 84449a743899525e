/* The IPC handles that this process has open. An entry knows where an allocation starts, and nothing of what is in it:
 * sizes, offsets and dtypes belong to each bundle. */
#include "cuda/toolkit/handles.h"

#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/queue.h>

#include "base/forks.h"
#include "base/scoped.h"
#include "cuda/toolkit/exports.h"

struct open_handle {
    LIST_ENTRY(open_handle) link;
    cudaIpcMemHandle_t handle;
    int ordinal;
    void *base;
    bool is_imported; /* otherwise this process exported it */
    size_t user_count;
    int lease_fd;
};

/* Held across opening and closing, which are slow. A forked child never takes it, since it cannot start the runtime.
 * Changes to the list also take the process lock, so that a child finds every lease. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, open_handle) entries;

/* A child can never use the memory, so it must not keep the owner from freeing it. */
static void drop_leases_in_child(void)
{
    for (open_handle *entry = LIST_FIRST(&entries); entry; entry = LIST_NEXT(entry, link))
        fd_close(&entry->lease_fd);
}

__attribute__((constructor(101))) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, drop_leases_in_child);
}

static rankrun_status refuse_without_peer_access(int ordinal)
{
    return error_set(RANKRUN_E_UNSUPPORTED,
                     "GPU %d has no peer access to the GPU that holds the shared tensors; put the ranks that share "
                     "them on one GPU, or use clone",
                     ordinal);
}

static rankrun_status import(open_handle *entry, const segment_info *info)
{
    block own = exports_find(info);
    if (own.base) {
        entry->base = own.base;
        return own.ordinal == entry->ordinal ? RANKRUN_OK : refuse_without_peer_access(entry->ordinal);
    }
    int holder = device_find(&info->device);
    if (holder >= 0 && !device_reaches(entry->ordinal, holder))
        return refuse_without_peer_access(entry->ordinal);

    cudaError_t result = cuda.cudaIpcOpenMemHandle(&entry->base, entry->handle, cudaIpcMemLazyEnablePeerAccess);
    rankrun_status status = runtime_check(result, "open GPU memory through CUDA IPC");
    entry->is_imported = status == RANKRUN_OK;
    if (result == cudaErrorPeerAccessUnsupported)
        return refuse_without_peer_access(entry->ordinal);
    if (status != RANKRUN_OK)
        return error_set(status, "%s; %s", rankrun_last_error(),
                         holder < 0 ? "add the GPU that holds it to this rank's CUDA_VISIBLE_DEVICES"
                                    : "\"rankrun --doctor\" tests CUDA IPC on this machine");
    return RANKRUN_OK;
}

/* The lease is closed last, since the owner may then free the memory. */
static void destroy(open_handle *entry)
{
    if (entry->is_imported)
        runtime_ignore(cuda.cudaIpcCloseMemHandle(entry->base));
    process_lock();
    LIST_REMOVE(entry, link);
    fd_close(&entry->lease_fd);
    process_unlock();
    free(entry);
}

static rankrun_status create(const segment *from, int ordinal, open_handle **result)
{
    open_handle *entry = calloc(1, sizeof *entry);
    if (!entry)
        return error_no_memory();
    memcpy(&entry->handle, from->info.handle, sizeof entry->handle);
    entry->ordinal = ordinal;

    process_lock();
    entry->lease_fd = fcntl(from->fd, F_DUPFD_CLOEXEC, 0);
    rankrun_status status = entry->lease_fd < 0 ? error_system("cannot keep a lease on GPU memory") : RANKRUN_OK;
    LIST_INSERT_HEAD(&entries, entry, link);
    process_unlock();

    if (status == RANKRUN_OK)
        status = import(entry, &from->info);
    if (status == RANKRUN_OK)
        *result = entry;
    else
        destroy(entry);
    return status;
}

static open_handle *find(const segment_info *info, int ordinal)
{
    for (open_handle *entry = LIST_FIRST(&entries); entry; entry = LIST_NEXT(entry, link))
        if (entry->ordinal == ordinal && memcmp(&entry->handle, info->handle, sizeof entry->handle) == 0)
            return entry;
    return NULL;
}

rankrun_status handles_open(const segment *from, int ordinal, open_handle **entry, char **base)
{
    pthread_mutex_lock(&lock);
    *entry = find(&from->info, ordinal);
    rankrun_status status = *entry ? RANKRUN_OK : create(from, ordinal, entry);
    if (*entry) {
        (*entry)->user_count++;
        *base = (*entry)->base;
    }
    pthread_mutex_unlock(&lock);
    return status;
}

void handles_close(open_handle *entry)
{
    pthread_mutex_lock(&lock);
    if (--entry->user_count == 0)
        destroy(entry);
    pthread_mutex_unlock(&lock);
}
