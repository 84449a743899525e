/* Answers what the ranks ask over their control sockets. No answer ever waits. */
#include <string.h>
#include <sys/socket.h>

#include "base/say.h"
#include "base/scoped.h"
#include "supervision/state.h"

enum {
    INBOX_BUFFER_BYTES = 1 << 20 /* the kernel grants less, but enough for its senders' full queues */
};

static int inbox_count(const rank_link *link)
{
    return (link->owner->plan->local_size + SENDERS_PER_INBOX - 1) / SENDERS_PER_INBOX;
}

static void release_model(rank_link *link)
{
    if (link->wants_model)
        depot_release(&link->owner->depot, link->local_rank);
    link->wants_model = false;
}

/* Emptying them frees the queued bundles, even if a child of the rank still has the sockets open. */
static void close_inboxes(rank_link *link)
{
    for (int i = 0; link->inboxes && i < inbox_count(link); i++) {
        inbox_ends *ends = &link->inboxes[i];
        if (ends->read_fd >= 0 && shutdown(ends->read_fd, SHUT_RD) == 0) {
            while (message_discard(ends->read_fd))
                continue;
        }
        fd_close(&ends->read_fd);
        fd_close(&ends->write_fd);
    }
    free(memory_take(&link->inboxes));
}

static bool send_fd(const rank_link *link, message_head head, int fd)
{
    return message_send(link->control.fd, &head, sizeof head, &(fd_list){{fd}, 1}, MSG_DONTWAIT);
}

/* The receiver is sent its end first, so bundles in flight can never keep it from getting that. Returns NULL with
 * errno set. */
static const inbox_ends *find_inbox(rank_link *receiver, int index)
{
    if (!receiver->inboxes) {
        size_t size_bytes = (size_t)inbox_count(receiver) * sizeof *receiver->inboxes;
        receiver->inboxes = malloc(size_bytes);
        if (!receiver->inboxes)
            return NULL;
        memset(receiver->inboxes, -1, size_bytes);
    }
    inbox_ends *found = &receiver->inboxes[index];
    if (found->read_fd >= 0)
        return found;
    int ends[2];
    if (!message_socket_pair(ends))
        return NULL;
    scoped_fd read_fd = ends[0];
    scoped_fd write_fd = ends[1];
    setsockopt(write_fd, SOL_SOCKET, SO_SNDBUF, &(int){INBOX_BUFFER_BYTES}, sizeof(int));
    if (!send_fd(receiver, message_head_of(MESSAGE_INBOX, index), read_fd))
        return NULL;
    *found = (inbox_ends){fd_take(&read_fd), fd_take(&write_fd)};
    return found;
}

static bool send_outbox(rank_link *sender, message_head request)
{
    supervisor *owner = sender->owner;
    errno = EAGAIN; /* for a receiver that is gone, or about to be: the sender then finds that on the board */
    if (request.value < 0 || request.value >= owner->plan->local_size || board_is_gone(&owner->board, request.value) ||
        owner->links[request.value].control.fd < 0)
        return false;
    const inbox_ends *ends = find_inbox(&owner->links[request.value], sender->local_rank / SENDERS_PER_INBOX);
    if (!ends && (errno == EPIPE || errno == ECONNRESET))
        errno = EAGAIN;
    return ends && send_fd(sender, request, ends->write_fd);
}

bool service_tell(const rank_link *link, const void *message, size_t size_bytes)
{
    int fd = link->control.fd;
    if (fd < 0 || message_send(fd, message, size_bytes, NULL, MSG_DONTWAIT) || errno == EPIPE || errno == ECONNRESET)
        return true;
    shutdown(fd, SHUT_WR);
    return false;
}

static void send_error(const rank_link *link, message_head request, rankrun_status status)
{
    error_message failure = protocol_error(status);
    failure.head.serial = request.serial;
    service_tell(link, &failure, sizeof failure);
}

static void answer(rank_link *link, message_head request)
{
    supervisor *owner = link->owner;
    rankrun_status status = RANKRUN_OK;
    bool sent = false;
    if (request.kind == MESSAGE_OUTBOX)
        sent = send_outbox(link, request);
    else if (request.kind == MESSAGE_MODEL && link->wants_model && owner->depot.missing == 0)
        sent = depot_send(&owner->depot, link->local_rank, link->control.fd, request);
    else if (request.kind != MESSAGE_DOOR)
        status = protocol_mismatch();
    else if ((status = helpers_need_owner(owner)) == RANKRUN_OK)
        sent = send_fd(link, request, owner->door_fd);

    if (status != RANKRUN_OK) {
        send_error(link, request, status);
    } else if (!sent && errno != ETOOMANYREFS && errno != EAGAIN) {
        send_error(link, request, error_system("the launcher, which is bound by the hard limit, cannot answer"));
    } else if (!sent) {
        request.kind = MESSAGE_BUSY;
        service_tell(link, &request, sizeof request);
    }
}

static void note_fault(rank_link *link, const fault_message *fault)
{
    rank_outcome *rank = &link->owner->ranks[link->local_rank];
    if (!rank->fault)
        rank->fault = malloc(sizeof *fault);
    if (rank->fault) {
        *rank->fault = *fault;
        rank->fault->name.text[sizeof fault->name.text - 1] = '\0';
    }
}

/* The rank's status is still the wrapper's to give, but its peers need wait no longer. */
static void on_lifeline_closed(void *context, uint32_t events)
{
    (void)events;
    rank_link *link = context;
    service_close(link);
    board_depart(&link->owner->board, link->local_rank, SEAT_EXITED);
}

static void drop_lifeline(rank_link *link)
{
    if (link->lifeline.ready)
        loop_drop(&link->owner->loop, &link->lifeline);
}

static void hold_lifeline(rank_link *link, int fd)
{
    drop_lifeline(link);
    link->lifeline = (watch){.fd = fd, .ready = on_lifeline_closed, .context = link};
    loop_watch(&link->owner->loop, &link->lifeline, EPOLLIN);
}

/* Returns as message_receive() does. */
static ssize_t serve_one(rank_link *link)
{
    fault_message message; /* the largest that a rank sends */
    scoped(fd_list_close) fd_list fds = {.count = 0};
    ssize_t size = message_receive(link->control.fd, &message, sizeof message, &fds, MSG_DONTWAIT);
    if (size < (ssize_t)sizeof message.head || message.head.version != PROTOCOL_VERSION)
        return size;
    if (message.head.kind == MESSAGE_FAULT && size == sizeof message) {
        note_fault(link, &message);
    } else if (message.head.kind == MESSAGE_LIFELINE && fds.count == 1) {
        hold_lifeline(link, fd_take(&fds.fds[0]));
    } else if (message.head.kind == MESSAGE_UNBOUND) {
        start_warn_of_binding(link->owner, (binding_refusal){.memory_errno = message.head.value});
    } else if (message.head.kind == MESSAGE_UNSTARTED) {
        say(SAY_ERROR, "local rank %d cannot wait for its start: %s", link->local_rank, strerror(message.head.value));
    } else if (message.head.kind == MESSAGE_MODEL_TAKEN) {
        release_model(link);
    } else if (message.head.kind == MESSAGE_FINALIZED) {
        release_model(link);
        close_inboxes(link);
    } else {
        answer(link, message.head);
    }
    return size;
}

static void on_readable(void *context, uint32_t events)
{
    (void)events;
    rank_link *link = context;
    if (serve_one(link) == 0)
        loop_drop(&link->owner->loop, &link->control);
}

rankrun_status service_open(rank_link *link, int *rank_end)
{
    int ends[2];
    fd_close(&link->control.fd);
    if (!message_socket_pair(ends))
        return error_system("cannot create a control socket");
    link->control = (watch){.fd = ends[0], .ready = on_readable, .context = link};
    link->wants_model = link->owner->plan->has_model;
    *rank_end = ends[1];
    return RANKRUN_OK;
}

bool service_listen(rank_link *link)
{
    return link->control.fd < 0 || loop_watch(&link->owner->loop, &link->control, EPOLLIN);
}

void service_close(rank_link *link)
{
    if (link->control.fd >= 0 && shutdown(link->control.fd, SHUT_RD) == 0) {
        while (serve_one(link) > 0) /* its last words may name a readonly tensor */
            continue;
    }
    loop_drop(&link->owner->loop, &link->control);
    drop_lifeline(link);
    release_model(link);
    close_inboxes(link);
}
