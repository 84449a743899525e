/* Keeps the queued bundles that are not in an inbox, until their receivers ask for them. Here a bundle's descriptors
 * do not count against the cap in ipc/in_flight.h, which all of a user's jobs share. When the supervisor has no room
 * for more, it forks a holder: a process that inherits the bundles, delivers them, and exits. */
#pragma once

#include "launcher_api/ipc.h"

typedef struct spool_queue spool_queue;

/* All zeros is an empty spool. */
typedef struct {
    spool_queue *queues; /* one for each receiver */
    int queue_count;
    pid_t *holders;
    size_t holder_count;
} spool;

/* Copies a MESSAGE_BUNDLE and takes its descriptors. `socket_fd` points to where the receiver's control socket is
 * kept, which is -1 while it has none. */
rankrun_status spool_add(spool *self, const control_block *shared, int local_receiver, const int *socket_fd,
                         const message_head *head, size_t size_bytes, fd_list *fds);

/* Sends the receiver the sender's next bundle, if that is here and the control block says that it is wanted. */
void spool_deliver(spool *self, const control_block *shared, int local_receiver, int local_sender);

/* Frees what waits for a rank. Holders do that by themselves when the control block says that it is gone. */
void spool_drop(spool *self, int local_receiver);

/* Moves the bundles to a new holder, which frees their descriptors in this process. */
rankrun_status spool_offload(spool *self, const control_block *shared);

/* Takes note of a child's exit. Returns whether it was a holder. */
bool spool_holder_exited(spool *self, pid_t pid);

void spool_close(spool *self);
