/* Receives a protocol message of any size, in a way that loses nothing when descriptors or memory run out. */
#pragma once

#include "ipc/protocol.h"
#include "ipc/socket.h"

typedef struct {
    message_head *head; /* the start of the message; NULL if there was none */
    size_t size_bytes;
    fd_list fds;
} message;

/* A message to send that is only a head. It lasts until the end of the caller's block. */
#define MESSAGE_OF(kind_, value_)                                                                                      \
    (&(const message){                                                                                                 \
        &(message_head){PROTOCOL_VERSION, (uint16_t)(kind_), (value_), 0}, sizeof(message_head), {.count = 0}})

/* Receives the next message and its descriptors; after a failure it is still queued. With MSG_DONTWAIT in `flags`, an
 * empty queue gives a message with no head. The end of the stream is RANKRUN_E_PEER_GONE. The message must be closed
 * whatever the result. */
rankrun_status message_take(int socket_fd, int flags, message *result);

/* Takes the one descriptor that the message should have. */
rankrun_status message_take_fd(message *self, int *fd);

void message_close(message *self);
