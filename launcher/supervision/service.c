/* Answers what the ranks ask over their control sockets. No answer ever waits. */
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/exit.h"
#include "base/scoped.h"
#include "io/say.h"
#include "supervision/state.h"

enum {
    SPARE_FDS = 16 /* that the spool leaves for the supervisor's other work */
};

/* Descriptors are numbered from the lowest that is free, so a new one's number tells how near this is. */
static rlim_t descriptor_limit(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

static bool is_local_rank(const supervisor *self, int32_t value)
{
    return value >= 0 && value < self->plan->local_size;
}

static void release_model(rank_link *link)
{
    if (link->wants_model)
        depot_release(&link->owner->depot, link->local_rank);
    link->wants_model = false;
}

/* Emptying the inbox frees its bundles, even if a child of the rank still has the socket open. */
static void drop_queued_bundles(rank_link *link)
{
    supervisor *owner = link->owner;
    spool_drop(&owner->spool, link->local_rank);
    if (!link->has_inbox)
        return;
    link->has_inbox = false;
    const inbox_ends *ends = &link->inbox;
    if (shutdown(ends->read_fd, SHUT_RD) == 0) {
        while (socket_discard(ends->read_fd))
            continue;
    }
    close(ends->read_fd);
    close(ends->write_fd);
    control_block_count_in_flight(&owner->control_block, link->local_rank,
                                  -atomic_load(&owner->control_block.slots[link->local_rank].in_flight));
}

static bool send_fd(const rank_link *link, message_head head, int fd)
{
    return socket_send(link->control.fd, &head, sizeof head, &(fd_list){{fd}, 1}, MSG_DONTWAIT);
}

/* An inbox is only the quicker way. So there is none unless descriptors are plentiful, here and in flight. */
static bool open_inbox(rank_link *receiver)
{
    const control_block *shared = &receiver->owner->control_block;
    int pair[2];
    if (atomic_load(&shared->header->in_flight) >= IN_FLIGHT_PER_JOB || !socket_pair(pair))
        return false;
    scoped_fd read_fd = pair[0];
    scoped_fd write_fd = pair[1];
    if ((rlim_t)write_fd > descriptor_limit() / 2 || !send_fd(receiver, message_head_of(MESSAGE_INBOX, 0), read_fd))
        return false;
    control_block_count_in_flight(shared, receiver->local_rank, 1);
    receiver->inbox = (inbox_ends){fd_take(&read_fd), fd_take(&write_fd)};
    receiver->has_inbox = true;
    return true;
}

/* Whatever the failure, the sender is told MESSAGE_BUSY and uses the spool. */
static bool send_outbox(rank_link *sender, message_head request)
{
    supervisor *owner = sender->owner;
    rank_link *receiver = is_local_rank(owner, request.value) ? &owner->links[request.value] : NULL;
    bool sent = receiver && receiver->control.fd >= 0 && !control_block_is_gone(&owner->control_block, request.value) &&
                (receiver->has_inbox || open_inbox(receiver)) && send_fd(sender, request, receiver->inbox.write_fd);
    errno = EAGAIN;
    return sent;
}

bool service_tell(const rank_link *link, const void *incoming, size_t size_bytes)
{
    int fd = link->control.fd;
    if (fd < 0 || socket_send(fd, incoming, size_bytes, NULL, MSG_DONTWAIT) || errno == EPIPE || errno == ECONNRESET)
        return true;
    shutdown(fd, SHUT_WR);
    return false;
}

static void send_error(const rank_link *link, message_head request, rankrun_status status)
{
    error_message failure = protocol_error(status);
    failure.head.serial = request.kind;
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
    else if (request.kind != MESSAGE_ALLOCATOR)
        status = protocol_mismatch();
    else if ((status = helpers_need_owner(owner)) == RANKRUN_OK)
        sent = send_fd(link, request, owner->allocator_fd);

    if (status != RANKRUN_OK) {
        send_error(link, request, status);
    } else if (!sent && errno != ETOOMANYREFS && errno != EAGAIN) {
        send_error(link, request, error_system("the launcher, which is bound by the hard limit, cannot answer"));
    } else if (!sent) {
        request.serial = request.kind;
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
    control_block_depart(&link->owner->control_block, link->local_rank, SLOT_EXITED);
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

/* The sender was told that its bundle would arrive, so the job cannot go on without it. */
static void fail_to_spool(rank_link *link)
{
    error_prefix("cannot keep the bundles that rank %d has sent", link->owner->plan->first_rank + link->local_rank);
    attempt_break(link->owner, EXIT_LAUNCHER_FAILED);
}

static void spool_bundle(rank_link *link, message_head *incoming, size_t size_bytes, fd_list *fds)
{
    supervisor *owner = link->owner;
    int receiver = incoming->value;
    atomic_fetch_sub(&owner->control_block.header->spooling, (int32_t)fds->count);
    atomic_store(&owner->control_block.slots[link->local_rank].is_spooling, false);
    if (!is_local_rank(owner, receiver) || control_block_is_gone(&owner->control_block, receiver) || fds->count == 0)
        return;
    incoming->kind = MESSAGE_BUNDLE;
    incoming->value = link->local_rank;
    bool is_full = (rlim_t)fds->fds[fds->count - 1] + SPARE_FDS >= descriptor_limit();
    rankrun_status status = spool_add(&owner->spool, &owner->control_block, receiver,
                                      &owner->links[receiver].control.fd, incoming, size_bytes, fds);
    spool_deliver(&owner->spool, &owner->control_block, receiver, link->local_rank);
    if (status != RANKRUN_OK || (is_full && spool_offload(&owner->spool, &owner->control_block) != RANKRUN_OK))
        fail_to_spool(link);
}

static void warn_of_stall(rank_link *link)
{
    if (!link->owner->has_warned_of_stall)
        say(SAY_ERROR, "rank %d is waiting to send or receive: " IN_FLIGHT_ADVICE,
            link->owner->plan->first_rank + link->local_rank);
    link->owner->has_warned_of_stall = true;
}

/* The largest that a rank sends. */
typedef union {
    message_head head;
    fault_message fault;
    char manifest[MANIFEST_MAX_BYTES];
} rank_message;

static void act_on(rank_link *link, rank_message *incoming, size_t size_bytes, fd_list *fds)
{
    supervisor *owner = link->owner;
    message_head head = incoming->head;
    if (head.kind == MESSAGE_SPOOL) {
        spool_bundle(link, &incoming->head, size_bytes, fds);
    } else if (head.kind == MESSAGE_FETCH && is_local_rank(owner, head.value)) {
        spool_deliver(&owner->spool, &owner->control_block, link->local_rank, head.value);
    } else if (head.kind == MESSAGE_STALLED) {
        warn_of_stall(link);
    } else if (head.kind == MESSAGE_FAULT && size_bytes == sizeof incoming->fault) {
        note_fault(link, &incoming->fault);
    } else if (head.kind == MESSAGE_LIFELINE && fds->count == 1) {
        hold_lifeline(link, fd_take(&fds->fds[0]));
    } else if (head.kind == MESSAGE_UNBOUND) {
        start_warn_of_binding(owner, (binding_refusal){.memory_errno = head.value});
    } else if (head.kind == MESSAGE_UNSTARTED) {
        say(SAY_ERROR, "local rank %d cannot wait for its start: %s", link->local_rank, strerror(head.value));
    } else if (head.kind == MESSAGE_MODEL_TAKEN) {
        release_model(link);
    } else if (head.kind == MESSAGE_FINALIZED) {
        release_model(link);
        drop_queued_bundles(link);
    } else {
        answer(link, head);
    }
}

/* As socket_receive(), but if the descriptors do not fit it first makes room for them. */
static ssize_t receive_message(rank_link *link, rank_message *incoming, fd_list *fds)
{
    int fd = link->control.fd;
    if (socket_receive(fd, incoming, sizeof *incoming, fds, MSG_DONTWAIT | MSG_PEEK) < 0 && errno == EMFILE)
        spool_offload(&link->owner->spool, &link->owner->control_block);
    fd_list_close(fds);
    return socket_receive(fd, incoming, sizeof *incoming, fds, MSG_DONTWAIT);
}

/* Returns as socket_receive() does. */
static ssize_t serve_one(rank_link *link)
{
    static rank_message incoming;
    scoped(fd_list_close) fd_list fds = {.count = 0};
    ssize_t size = receive_message(link, &incoming, &fds);
    if (size < 0 && errno == EMFILE && incoming.head.kind == MESSAGE_SPOOL) {
        error_format_errno("the launcher is bound by the hard limit");
        fail_to_spool(link);
    }
    if (size < (ssize_t)sizeof incoming.head || incoming.head.version != PROTOCOL_VERSION)
        return size;
    act_on(link, &incoming, (size_t)size, &fds);
    futex_event_notify(&link->owner->control_block.slots[link->local_rank].mail);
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
    if (!socket_pair(ends))
        return error_system("cannot create a control socket");
    link->control = (watch){.fd = ends[0], .ready = on_readable, .context = link};
    link->wants_model = link->owner->depot.layout->has_model;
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
    drop_queued_bundles(link);
}
