/* The sockets that the server holds for one rank. */
#pragma once

#include "io/loop.h"
#include "launcher_api/ipc.h"

/* See server/upload_proxy.h. */
typedef struct {
    pid_t pid;     /* or 0 */
    int socket_fd; /* brings it the manifest, and closes when its turn is over */
} upload_proxy;

/* Each descriptor is -1 while there is none. */
typedef struct {
    struct server *server;
    int local_rank;
    watch control;  /* the control socket, on which the rank asks */
    watch lifeline; /* closes when a program under a wrapper script ends, which may be long before the wrapper does */
    /* The inbox, which other ranks send bundles to. The server keeps the one end to empty it when the rank is gone, and
     * the other for senders that come later. */
    int inbox_read_fd;
    int inbox_write_fd;
    fault_message *fault;        /* its last write to a readonly tensor, or NULL */
    fault_message *gpu_readonly; /* one of its readonly GPU tensors, or NULL */
    upload_proxy proxies[2];     /* for the model, and for a lookup */
} connection;

/* Sends a message that the rank waits for, unless it is gone. On failure, it ends the rank's wait and sets errno. */
bool connection_send(const connection *self, const void *data, size_t size_bytes);

/* Has the rank look for an answer, if it is asleep. */
void connection_wake(const connection *self);

/* Answers a request of that kind with this thread's last error, and wakes the rank. */
void connection_refuse(const connection *self, uint16_t kind, rankrun_status status);

/* Sends a message with one descriptor. Returns false with errno set. */
bool connection_send_fd(const connection *self, message_head head, int fd);

/* Creates the inbox and sends it to the rank, unless it has one. Returns false if descriptors are scarce, here or in
 * flight: an inbox is only quicker than the spool. */
bool connection_open_inbox(connection *self, const control_block *shared);

/* Frees the bundles in the inbox, even if a child of the rank still has the socket open. */
void connection_close_inbox(connection *self, const control_block *shared);
