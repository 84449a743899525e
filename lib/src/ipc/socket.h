/* Messages with descriptors, over SOCK_SEQPACKET sockets. A message arrives whole or not at all. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

enum {
    MESSAGE_MAX_FDS = 253 /* the kernel's limit */
};

typedef struct {
    int fds[MESSAGE_MAX_FDS];
    size_t count;
} fd_list;

/* Closes those that have not been taken. */
void fd_list_close(fd_list *self);

bool socket_pair(int ends[2]);

/* `fds` may be NULL. Returns false with errno set; it retries EINTR and raises no SIGPIPE. Only the hard limit
 * caps the descriptors in flight. */
bool socket_send(int socket_fd, const void *data, size_t size_bytes, const fd_list *fds, int flags);

/* Sends a message of one byte, if there is room for it. */
void socket_send_byte(int socket_fd, int value);

/* Returns the size of the message, 0 at the end, or -1 with errno set: EMSGSIZE if the message is too large, EMFILE
 * if its descriptors do not fit. Either way it is lost, unless `flags` has MSG_PEEK. With a NULL `fds`, descriptors
 * are dropped. */
ssize_t socket_receive(int socket_fd, void *buffer, size_t capacity_bytes, fd_list *fds, int flags);

/* The size of the next message, which stays queued. Returns as socket_receive() does. */
ssize_t socket_next_size(int socket_fd, int flags);

/* Drops the next message, with its descriptors. Returns false if there is none, or with errno set. */
bool socket_discard(int socket_fd);
