/* Messages with descriptors, over SOCK_SEQPACKET sockets. */
#include "ipc/message.h"

#include <string.h>
#include <sys/socket.h>

#include "base/scoped.h"

typedef union {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(MESSAGE_MAX_FDS * sizeof(int))];
} control_space;

void fd_list_close(fd_list *self)
{
    for (size_t i = 0; i < self->count; i++)
        fd_close(&self->fds[i]);
    self->count = 0;
}

bool message_socket_pair(int ends[2])
{
    return socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0;
}

bool message_send(int socket_fd, const void *data, size_t size_bytes, const fd_list *fds, int flags)
{
    struct iovec body = {.iov_base = (void *)data, .iov_len = size_bytes};
    struct msghdr message = {.msg_iov = &body, .msg_iovlen = 1};
    control_space control;
    if (fds && fds->count > 0) {
        size_t fd_bytes = fds->count * sizeof(int);
        memset(&control, 0, CMSG_SPACE(fd_bytes));
        control.header.cmsg_len = CMSG_LEN(fd_bytes);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&control.header), fds->fds, fd_bytes);
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(fd_bytes);
    }
    return TEMP_FAILURE_RETRY(sendmsg(socket_fd, &message, flags | MSG_NOSIGNAL)) >= 0;
}

/* A peer that closed with messages unread shows as one ECONNRESET, ahead of what it had sent. */
static ssize_t receive(int socket_fd, struct msghdr *message, int flags)
{
    ssize_t size;
    do
        size = recvmsg(socket_fd, message, flags | MSG_CMSG_CLOEXEC);
    while (size < 0 && (errno == EINTR || errno == ECONNRESET));
    return size;
}

ssize_t message_receive(int socket_fd, void *buffer, size_t capacity_bytes, fd_list *fds, int flags)
{
    struct iovec body = {.iov_base = buffer, .iov_len = capacity_bytes};
    struct msghdr message = {.msg_iov = &body, .msg_iovlen = 1};
    control_space control;
    if (fds) {
        fds->count = 0;
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
    }
    ssize_t size = receive(socket_fd, &message, flags);
    if (size < 0)
        return -1;
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (fds && header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
        fds->count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(fds->fds, CMSG_DATA(header), fds->count * sizeof(int));
    }
    if (!(message.msg_flags & (MSG_TRUNC | (fds ? MSG_CTRUNC : 0))))
        return size;
    if (fds)
        fd_list_close(fds);
    errno = message.msg_flags & MSG_TRUNC ? EMSGSIZE : EMFILE;
    return -1;
}

ssize_t message_next_size(int socket_fd, int flags)
{
    return receive(socket_fd, &(struct msghdr){0}, flags | MSG_PEEK | MSG_TRUNC);
}

bool message_discard(int socket_fd)
{
    return receive(socket_fd, &(struct msghdr){0}, MSG_DONTWAIT | MSG_TRUNC) > 0;
}
