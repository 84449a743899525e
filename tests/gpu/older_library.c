/* Makes librankrun ask for bundles as an earlier release's does, in a rank that has TEST_OLDER_LIBRARY set. */
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ipc/protocol.h"

__attribute__((visibility("default"))) ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    message_head *head = message->msg_iov->iov_base;
    bool is_message = message->msg_iov->iov_len >= sizeof *head && head->version == PROTOCOL_VERSION;
    if (getenv("TEST_OLDER_LIBRARY") && is_message && (head->kind == MESSAGE_MODEL || head->kind == MESSAGE_LOOKUP))
        head->value = 0;
    return syscall(SYS_sendmsg, fd, message, flags);
}
