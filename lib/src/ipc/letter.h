/* Receives a protocol message of any size, in a way that loses nothing when descriptors or memory run out. */
#pragma once

#include "ipc/message.h"
#include "ipc/protocol.h"

typedef struct {
    message_head *head; /* the start of the message; NULL if there was none */
    size_t size_bytes;
    fd_list fds;
} letter;

/* Copies the next message and its descriptors, and leaves it queued for message_discard(). With MSG_DONTWAIT in
 * `flags`, an empty queue gives a letter with no head. The end of the stream is RANKRUN_E_PEER_GONE. The letter must
 * be closed whatever the result. */
rankrun_status letter_peek(int socket_fd, int flags, letter *result);

/* The same, and it takes the message off the queue if it succeeds. */
rankrun_status letter_take(int socket_fd, int flags, letter *result);

/* Takes the one descriptor that the letter should have. */
rankrun_status letter_take_fd(letter *self, int *fd);

void letter_close(letter *self);
