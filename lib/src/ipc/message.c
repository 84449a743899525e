/* Receives protocol messages. */
#include "ipc/message.h"

#include <sys/socket.h>

#include "base/scoped.h"

static rankrun_status peek(int socket_fd, int flags, message *result)
{
    result->head = NULL;
    result->size_bytes = 0;
    result->fds.count = 0;
    ssize_t size = socket_next_size(socket_fd, flags);
    if (size < 0)
        return errno == EAGAIN ? RANKRUN_OK : error_system("cannot receive a message");
    if (size == 0)
        return error_set(RANKRUN_E_PEER_GONE, "the launcher is gone");
    if ((size_t)size < sizeof(message_head))
        return protocol_mismatch();
    result->head = malloc((size_t)size);
    if (!result->head)
        return error_no_memory();
    if (socket_receive(socket_fd, result->head, (size_t)size, &result->fds, flags | MSG_PEEK) != size)
        return error_system("cannot receive a message's descriptors");
    result->size_bytes = (size_t)size;
    return result->head->version == PROTOCOL_VERSION ? RANKRUN_OK : protocol_mismatch();
}

rankrun_status message_take(int socket_fd, int flags, message *result)
{
    rankrun_status status = peek(socket_fd, flags, result);
    if (status == RANKRUN_OK && result->head && !socket_discard(socket_fd))
        return error_system("cannot receive a message");
    return status;
}

rankrun_status message_take_fd(message *self, int *fd)
{
    if (self->fds.count != 1)
        return protocol_mismatch();
    *fd = fd_take(&self->fds.fds[0]);
    return RANKRUN_OK;
}

void message_close(message *self)
{
    free(self->head);
    self->head = NULL;
    fd_list_close(&self->fds);
}
