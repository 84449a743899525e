/* Receives protocol messages. */
#include "ipc/letter.h"

#include <sys/socket.h>

#include "base/scoped.h"

rankrun_status letter_peek(int socket_fd, int flags, letter *result)
{
    result->head = NULL;
    result->size_bytes = 0;
    result->fds.count = 0;
    ssize_t size = message_next_size(socket_fd, flags);
    if (size < 0)
        return errno == EAGAIN ? RANKRUN_OK : error_system("cannot receive a message");
    if (size == 0)
        return error_set(RANKRUN_E_PEER_GONE, "the launcher is gone");
    if ((size_t)size < sizeof(message_head))
        return protocol_mismatch();
    result->head = malloc((size_t)size);
    if (!result->head)
        return error_no_memory();
    if (message_receive(socket_fd, result->head, (size_t)size, &result->fds, flags | MSG_PEEK) != size)
        return error_system("cannot receive a message's descriptors");
    result->size_bytes = (size_t)size;
    return result->head->version == PROTOCOL_VERSION ? RANKRUN_OK : protocol_mismatch();
}

rankrun_status letter_take(int socket_fd, int flags, letter *result)
{
    rankrun_status status = letter_peek(socket_fd, flags, result);
    if (status == RANKRUN_OK && result->head && !message_discard(socket_fd))
        return error_system("cannot receive a message");
    return status;
}

rankrun_status letter_take_fd(letter *self, int *fd)
{
    if (self->fds.count != 1)
        return protocol_mismatch();
    *fd = fd_take(&self->fds.fds[0]);
    return RANKRUN_OK;
}

void letter_close(letter *self)
{
    free(self->head);
    self->head = NULL;
    fd_list_close(&self->fds);
}
