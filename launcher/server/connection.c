/* Sends to one rank, and opens and closes its inbox. */
#include "server/connection.h"

#include <sys/socket.h>

#include "server/server.h"

bool connection_send(const connection *self, const void *data, size_t size_bytes)
{
    int fd = self->control.fd;
    if (fd < 0 || socket_send(fd, data, size_bytes, NULL, MSG_DONTWAIT) || errno == EPIPE || errno == ECONNRESET)
        return true;
    shutdown(fd, SHUT_WR);
    return false;
}

void connection_wake(const connection *self)
{
    futex_event_notify(&self->server->shared->slots[self->local_rank].mail);
}

void connection_refuse(const connection *self, uint16_t kind, rankrun_status status)
{
    error_message failure = protocol_error(status);
    failure.head.serial = kind;
    connection_send(self, &failure, sizeof failure);
    connection_wake(self);
}

bool connection_send_fd(const connection *self, message_head head, int fd)
{
    return socket_send(self->control.fd, &head, sizeof head, &(fd_list){{fd}, 1}, MSG_DONTWAIT);
}

bool connection_open_inbox(connection *self, const control_block *shared)
{
    int ends[2];
    if (self->inbox_read_fd >= 0)
        return true;
    if (atomic_load(&shared->header->in_flight) >= IN_FLIGHT_PER_JOB || !socket_pair(ends))
        return false;
    scoped_fd read_fd = ends[0];
    scoped_fd write_fd = ends[1];
    /* Descriptors are numbered from the lowest that is free, so a new one's number tells how many are in use. */
    if ((uint64_t)write_fd > descriptor_limit() / 2 ||
        !connection_send_fd(self, message_head_of(MESSAGE_INBOX, 0), read_fd))
        return false;
    control_block_count_in_flight(shared, self->local_rank, 1);
    self->inbox_read_fd = fd_take(&read_fd);
    self->inbox_write_fd = fd_take(&write_fd);
    return true;
}

void connection_close_inbox(connection *self, const control_block *shared)
{
    if (self->inbox_read_fd < 0)
        return;
    if (shutdown(self->inbox_read_fd, SHUT_RD) == 0) {
        while (socket_discard(self->inbox_read_fd))
            continue;
    }
    fd_close(&self->inbox_read_fd);
    fd_close(&self->inbox_write_fd);
    control_block_count_in_flight(shared, self->local_rank, -atomic_load(&shared->slots[self->local_rank].in_flight));
}
