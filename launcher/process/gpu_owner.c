/* Forks the GPU owner. */
#include "process/gpu_owner.h"

#include <fcntl.h>

#include "io/say.h"
#include "launcher_api/ipc.h"
#include "launcher_api/tensors.h"
#include "process/child.h"

rankrun_status gpu_owner_start(gpu_owner *self)
{
    if (self->allocator_fd >= 0)
        return RANKRUN_OK;
    int ends[2];
    if (!socket_pair(ends))
        return error_system("cannot link to the GPU owner");
    scoped_fd clients_end = ends[0];
    scoped_fd owner_end = ends[1];
    pid_t pid = child_fork(&owner_end, 1);
    if (pid == 0) {
        int exit_status = cuda_owner_serve(owner_end);
        if (exit_status != 0)
            say(SAY_ERROR, "the GPU owner failed: %s", rankrun_last_error());
        _exit(exit_status);
    }
    if (pid < 0)
        return error_system("cannot start the GPU owner");
    *self = (gpu_owner){pid, fd_take(&clients_end)};
    return RANKRUN_OK;
}

static rankrun_status open_allocator(void *context, int *allocator_fd)
{
    *allocator_fd = fcntl(*(int *)context, F_DUPFD_CLOEXEC, 0);
    return *allocator_fd >= 0 ? RANKRUN_OK : error_system("cannot reach the GPU owner");
}

void gpu_owner_use(int *allocator_fd)
{
    cuda_set_allocator(open_allocator, allocator_fd);
}
