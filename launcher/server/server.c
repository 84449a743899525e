/* Opens, reads and closes the ranks' control sockets. */
#include "server/server.h"

#include <sys/socket.h>

#include "launcher_api/base.h"
#include "server/requests.h"
#include "server/upload_proxy.h"

/* The largest message that a rank sends. */
typedef union {
    message_head head;
    fault_message fault;
    keep_message keep;
    char manifest[MANIFEST_MAX_BYTES];
} message_buffer;

/* As socket_receive(), but if the descriptors do not fit it first makes room for them. */
static ssize_t receive(const connection *from, message_buffer *buffer, fd_list *fds)
{
    if (socket_receive(from->control.fd, buffer, sizeof *buffer, fds, MSG_DONTWAIT | MSG_PEEK) < 0 && errno == EMFILE)
        spool_offload(&from->server->spool, from->server->shared);
    fd_list_close(fds);
    return socket_receive(from->control.fd, buffer, sizeof *buffer, fds, MSG_DONTWAIT);
}

/* Handles the next message. Returns as socket_receive() does. */
static ssize_t serve_one(connection *from)
{
    static message_buffer buffer;
    scoped(fd_list_close) fd_list fds = {.count = 0};
    ssize_t size = receive(from, &buffer, &fds);
    if (size < 0 && errno == EMFILE && buffer.head.kind == MESSAGE_SPOOL) {
        error_format_errno("the launcher is bound by the hard limit");
        request_lose_bundle(from);
    } else if (size < 0 && errno == EMFILE && buffer.head.kind == MESSAGE_PUBLISH) {
        connection_refuse(from, MESSAGE_PUBLISH, error_system("the launcher is bound by the hard limit"));
    }
    if (size < (ssize_t)sizeof buffer.head || buffer.head.version != PROTOCOL_VERSION)
        return size;
    request_handle(&(request){from->server, from, &buffer.head, (size_t)size, &fds});
    connection_wake(from);
    return size;
}

static void on_readable(void *context, uint32_t events)
{
    (void)events;
    connection *from = context;
    if (serve_one(from) == 0)
        loop_drop(from->server->loop, &from->control);
}

/* The rank's exit status is still the wrapper's to give, but its peers need wait no longer. */
static void on_lifeline_closed(void *context, uint32_t events)
{
    (void)events;
    connection *ended = context;
    server_disconnect(ended->server, ended->local_rank);
    control_block_depart(ended->server->shared, ended->local_rank, SLOT_EXITED);
}

rankrun_status server_open(server *self)
{
    self->connections = calloc((size_t)self->rank_count, sizeof *self->connections);
    if (!self->connections)
        return error_no_memory();
    self->proxy_lock_fd = -1;
    for (int i = 0; i < self->rank_count; i++) {
        connection *each = &self->connections[i];
        *each = (connection){
            .server = self,
            .local_rank = i,
            .control = {.fd = -1, .ready = on_readable, .context = each},
            .lifeline = {.fd = -1, .ready = on_lifeline_closed, .context = each},
            .inbox_read_fd = -1,
            .inbox_write_fd = -1,
            .proxies = {{.socket_fd = -1}, {.socket_fd = -1}},
        };
    }
    return RANKRUN_OK;
}

void server_close(server *self)
{
    if (self->connections)
        fd_close(&self->proxy_lock_fd);
    free(memory_take(&self->connections));
}

rankrun_status server_connect(server *self, int local_rank, int *rank_end)
{
    int ends[2];
    watch *control = &self->connections[local_rank].control;
    loop_drop(self->loop, control);
    if (!socket_pair(ends))
        return error_system("cannot create a control socket");
    control->fd = ends[0];
    *rank_end = ends[1];
    return RANKRUN_OK;
}

bool server_listen(server *self, int local_rank)
{
    watch *control = &self->connections[local_rank].control;
    return control->fd < 0 || loop_watch(self->loop, control, EPOLLIN);
}

void server_disconnect(server *self, int local_rank)
{
    connection *ended = &self->connections[local_rank];
    if (ended->control.fd >= 0 && shutdown(ended->control.fd, SHUT_RD) == 0) {
        while (serve_one(ended) > 0) /* it may have sent a bundle, or named a readonly tensor that it wrote to */
            continue;
    }
    upload_proxy_cancel(ended);
    loop_drop(self->loop, &ended->control);
    loop_drop(self->loop, &ended->lifeline);
    request_release_bundles(ended);
}

void server_end_attempt(server *self)
{
    for (int i = 0; i < self->rank_count; i++) {
        server_disconnect(self, i);
        free(memory_take(&self->connections[i].fault));
        free(memory_take(&self->connections[i].gpu_readonly));
    }
    spool_close(&self->spool);
}
