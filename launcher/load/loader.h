/* The loader: a short-lived process that makes a layout's segments and sends each to the supervisor. In a process of
 * its own, a load that stalls on a disk holds nothing up, and the supervisor keeps one thread. */
#pragma once

#include "launcher_api/ipc.h"
#include "layout/layout.h"

typedef struct {
    message_head head;
    segment_info info;
} segment_message;

/* Returns the process's exit status. `snapshot` has the last attempt's, or a descriptor of -1. */
int loader_run(const checkpoint *model, const layout *memory, segment snapshot, int socket_fd, int allocator_fd);

/* Whether the source is sealed memory that has each tensor where the snapshot is to have it. It can then be the
 * snapshot, with no copy. */
bool loader_can_adopt(const checkpoint *source, const layout *memory);
