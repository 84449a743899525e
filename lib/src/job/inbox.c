/* Receives bundles. The control block says which are queued, and where: in the rank's inbox, or in the launcher's
 * spool, which sends it over the control socket when asked. One leaves its socket only once this process has all its
 * descriptors, so running out of descriptors or memory loses none. */
#include "job/inbox.h"

#include <sys/socket.h>

#include "base/scoped.h"
#include "job/bundle.h"
#include "job/request.h"

enum {
    MOST_READ_AHEAD = 1024 /* bundles, each of which takes a mapping or more */
};

/* One call of rankrun_recv(). */
typedef struct {
    int local_sender; /* or RANKRUN_ANY */
    int64_t deadline_ns;
    int64_t grace_ns;  /* the spool's answer is awaited until then, even past the deadline; 0 if it was not asked */
    fetch_state fetch; /* what the last try found; FETCH_NONE if nothing was queued */
    in_flight_wait stall;
} recv_call;

void inbox_open(inbox *self)
{
    *self = (inbox){
        .lock = PTHREAD_MUTEX_INITIALIZER, .fd = -1, .end = &self->first, .most_holding = in_flight_job_share() / 2};
}

void inbox_close(inbox *self)
{
    fd_close(&self->fd);
    while (self->first) {
        arrival *unwanted = self->first;
        self->first = unwanted->next;
        arrival_free(unwanted);
    }
}

static const device_id *own_device(const rankrun_job *job)
{
    return &job->control_block.slots[job->local_rank].device;
}

static bool list_is_long(const inbox *self)
{
    return self->count >= MOST_READ_AHEAD || self->holding_count >= self->most_holding;
}

/* A bundle that cannot be opened is listed too, so that it blocks no other sender. Its receive reports the error. */
static void add_arrival(rankrun_job *job, arrival *next)
{
    next->holds_descriptors = arrival_holds_descriptors(next);
    job->inbox.holding_count += next->holds_descriptors;
    job->inbox.count++;
    *job->inbox.end = next;
    job->inbox.end = &next->next;
}

rankrun_status inbox_add_own(rankrun_job *job, manifest *packed, uint8_t number)
{
    arrival *next = arrival_new();
    if (!next)
        return error_no_memory();
    next->local_sender = job->local_rank;
    next->number = number;
    next->parsed = *packed;
    *packed = MANIFEST_EMPTY;
    pthread_mutex_lock(&job->inbox.lock);
    if (list_is_long(&job->inbox)) /* opening it early closes its descriptors */
        arrival_open(next, own_device(job));
    add_arrival(job, next);
    pthread_mutex_unlock(&job->inbox.lock);
    return RANKRUN_OK;
}

static rankrun_status receive_inbox_socket(rankrun_job *job)
{
    scoped(message_close) message received;
    rankrun_status status = control_take(&job->control, MESSAGE_INBOX, &received);
    if (status != RANKRUN_OK || !received.head)
        return status;
    control_block_count_in_flight(&job->control_block, job->local_rank, -1);
    return message_take_fd(&received, &job->inbox.fd);
}

/* The message has no head if there is none. */
typedef rankrun_status message_source(rankrun_job *job, message *result);

static rankrun_status from_inbox(rankrun_job *job, message *result)
{
    rankrun_status status = job->inbox.fd < 0 ? receive_inbox_socket(job) : RANKRUN_OK;
    if (status == RANKRUN_OK && job->inbox.fd >= 0)
        status = message_take(job->inbox.fd, MSG_DONTWAIT, result);
    if (status == RANKRUN_OK)
        control_block_count_in_flight(&job->control_block, job->local_rank, -(int)result->fds.count);
    return status;
}

static rankrun_status from_spool(rankrun_job *job, message *result)
{
    return control_take(&job->control, MESSAGE_BUNDLE, result);
}

/* Moves one bundle from its socket to the list. `*added` is NULL if there is none. */
static rankrun_status read_next(rankrun_job *job, message_source *source, const arrival **added)
{
    *added = NULL;
    arrival *next = arrival_new();
    if (!next)
        return error_no_memory();
    rankrun_status status = source(job, &next->received);
    const message_head *head = next->received.head;
    if (status == RANKRUN_OK && head &&
        (head->kind != MESSAGE_BUNDLE || head->value < 0 || head->value >= job->shape.local_size))
        status = protocol_mismatch();
    if (status != RANKRUN_OK || !head) {
        arrival_free(next);
        return status;
    }
    next->local_sender = head->value;
    next->number = (uint8_t)head->serial;
    arrival_open(next, own_device(job));
    add_arrival(job, next);
    *added = next;
    return RANKRUN_OK;
}

static bundle_queue *queue_from(const rankrun_job *job, int local_sender)
{
    return control_block_queue(&job->control_block, job->local_rank, local_sender);
}

static bool has_queued(const rankrun_job *job, int local_sender)
{
    const bundle_queue *queue = queue_from(job, local_sender);
    return atomic_load(&queue->sent) != atomic_load(&queue->taken);
}

/* Whether it is the sender's next bundle. With RANKRUN_ANY, any sender's will do. */
static bool is_next(const rankrun_job *job, const arrival *candidate, int local_sender)
{
    int sender = candidate->local_sender;
    return (local_sender == RANKRUN_ANY || sender == local_sender) && has_queued(job, sender) &&
           candidate->number == atomic_load(&queue_from(job, sender)->taken);
}

static arrival **find_on_list(rankrun_job *job, int local_sender)
{
    arrival **link = &job->inbox.first;
    while (*link && !is_next(job, *link, local_sender))
        link = &(*link)->next;
    return link;
}

/* Whether the call should take what is on the list, rather than make it longer to find the sender whose turn it is. */
static bool should_shorten_list(rankrun_job *job, const recv_call *call)
{
    return list_is_long(&job->inbox) && *find_on_list(job, call->local_sender);
}

static rankrun_status read_until(rankrun_job *job, message_source *source, int local_sender, const recv_call *call)
{
    if (*find_on_list(job, local_sender))
        return RANKRUN_OK;
    rankrun_status status;
    const arrival *added;
    do
        status = read_next(job, source, &added);
    while (added && !is_next(job, added, local_sender) && !should_shorten_list(job, call));
    return status;
}

/* Keeps the inbox from filling, so that those who send to a busy receiver do not have to use the spool, which is
 * slower. */
static void read_ahead(rankrun_job *job)
{
    const arrival *added;
    while (atomic_load(&job->control_block.slots[job->local_rank].in_flight) > IN_FLIGHT_PER_INBOX / 2 &&
           !list_is_long(&job->inbox) && read_next(job, from_inbox, &added) == RANKRUN_OK && added)
        continue;
}

/* The sender to be served, or -1 if nothing is queued. With RANKRUN_ANY they take turns. */
static int choose_sender(const rankrun_job *job, int local_sender)
{
    if (local_sender != RANKRUN_ANY)
        return has_queued(job, local_sender) ? local_sender : -1;
    for (int i = 0; i < job->shape.local_size; i++) {
        int sender = (job->inbox.next_sender + i) % job->shape.local_size;
        if (has_queued(job, sender))
            return sender;
    }
    return -1;
}

/* A bundle that cannot be opened now stays on the list. One that can never be opened here is dropped. */
static rankrun_status deliver(rankrun_job *job, arrival **link, rankrun_bundle **bundle)
{
    arrival *taken = *link;
    int sender = control_block_global_rank(&job->control_block, taken->local_sender);
    rankrun_status status = arrival_open(taken, own_device(job));
    if (status == RANKRUN_E_LIMIT || status == RANKRUN_E_TIMEOUT || status == RANKRUN_E_INTERRUPTED)
        return error_wrap(status, "the bundle from rank %d cannot be opened now, and stays queued", sender);
    *link = taken->next;
    if (!taken->next)
        job->inbox.end = link;
    job->inbox.holding_count -= taken->holds_descriptors;
    job->inbox.count--;
    bundle_queue *queue = queue_from(job, taken->local_sender);
    atomic_store(&queue->fetch, FETCH_NONE);
    atomic_fetch_and(&queue->spooled, (uint16_t)~spooled_bit(taken->number));
    atomic_fetch_add(&queue->taken, 1);
    futex_event_notify(&job->control_block.slots[taken->local_sender].mail);
    *bundle = memory_take(&taken->bundle);
    arrival_free(taken);
    if (status != RANKRUN_OK)
        return error_wrap(status, "the bundle from rank %d cannot be opened, and was dropped", sender);
    (*bundle)->sender = sender;
    return RANKRUN_OK;
}

static rankrun_status error_still_queued(const rankrun_job *job, rankrun_status status)
{
    if (!job->inbox.first)
        return error_wrap(status, "cannot receive a bundle, which stays queued");
    return error_wrap(
        status, "cannot receive a bundle, which stays queued behind others; receive and release those of rank %d first",
        control_block_global_rank(&job->control_block, job->inbox.first->local_sender));
}

/* Asks for the sender's next bundle. The supervisor may have it, or a process that holds part of the spool for it: the
 * first reads the control socket, and the others sleep on a futex event. */
static rankrun_status ask_spool(rankrun_job *job, int local_sender, recv_call *call)
{
    bundle_queue *queue = queue_from(job, local_sender);
    fetch_state before = atomic_exchange(&queue->fetch, FETCH_ASKED);
    call->fetch = before == FETCH_REFUSED ? FETCH_REFUSED : FETCH_ASKED;
    if (before == FETCH_ASKED)
        return RANKRUN_OK;
    if (call->grace_ns == 0)
        call->grace_ns = deadline_after_ms(LAUNCHER_GRACE_MS);
    futex_event_notify(&job->control_block.header->fetches);
    bool is_sent;
    rankrun_status status = control_try_tell(&job->control, MESSAGE_FETCH, local_sender, &is_sent);
    if (!is_sent)
        atomic_store(&queue->fetch, FETCH_NONE);
    return status;
}

/* Under the inbox's lock. `*bundle` stays NULL if there is none yet. */
static rankrun_status try_receive(rankrun_job *job, recv_call *call, rankrun_bundle **bundle)
{
    call->fetch = FETCH_NONE;
    int sender = choose_sender(job, call->local_sender);
    if (sender < 0)
        return RANKRUN_OK;
    read_ahead(job);
    const bundle_queue *queue = queue_from(job, sender);
    bool is_spooled = atomic_load(&queue->spooled) & spooled_bit(atomic_load(&queue->taken));
    rankrun_status status = read_until(job, is_spooled ? from_spool : from_inbox, sender, call);
    arrival **link = find_on_list(job, sender);
    if (!*link && status == RANKRUN_OK && is_spooled)
        status = ask_spool(job, sender, call);
    else if (*link && call->local_sender == RANKRUN_ANY)
        job->inbox.next_sender = sender + 1;

    /* If that sender's bundle is not available yet, it keeps its turn, and another sender's is delivered meanwhile. */
    bool is_on_its_way = status == RANKRUN_OK && call->fetch == FETCH_ASKED && clock_now_ns() < call->grace_ns;
    if (!*link && !is_on_its_way && call->local_sender == RANKRUN_ANY) {
        if (status == RANKRUN_OK)
            status = read_until(job, from_inbox, RANKRUN_ANY, call);
        link = find_on_list(job, RANKRUN_ANY);
    }
    if (*link)
        return deliver(job, link, bundle);
    return status == RANKRUN_OK ? status : error_still_queued(job, status);
}

static rankrun_status error_timed_out(const rankrun_job *job, const recv_call *call, int timeout_ms)
{
    if (call->fetch != FETCH_NONE)
        return error_set(RANKRUN_E_TIMEOUT, "timed out: a bundle is queued with the launcher, which does not answer");
    if (call->local_sender == RANKRUN_ANY)
        return error_set(RANKRUN_E_TIMEOUT, "no bundle came within %d ms", timeout_ms);
    return error_set(RANKRUN_E_TIMEOUT, "no bundle came from rank %d within %d ms",
                     control_block_global_rank(&job->control_block, call->local_sender), timeout_ms);
}

static rankrun_status wait_for_sender(rankrun_job *job, recv_call *call, uint32_t seen, int timeout_ms)
{
    scoped_wait(&job->control_block, job->local_rank, WAIT_RECV, call->local_sender);
    futex_event *own = &job->control_block.slots[job->local_rank].mail;
    if (call->fetch == FETCH_REFUSED) {
        rankrun_status status = request_wait_at_cap(job, &call->stall, call->deadline_ns);
        return status == RANKRUN_OK ? status : error_wrap(status, "cannot receive a bundle, which stays queued");
    }
    if (call->fetch == FETCH_ASKED && clock_now_ns() < call->grace_ns) {
        rankrun_status status = futex_event_wait(own, seen, call->grace_ns);
        return status == RANKRUN_E_TIMEOUT ? RANKRUN_OK : status;
    }
    rankrun_status status = futex_event_wait(own, seen, call->deadline_ns);
    return status == RANKRUN_E_TIMEOUT ? error_timed_out(job, call, timeout_ms) : status;
}

static rankrun_status receive(rankrun_job *job, int local_sender, int timeout_ms, rankrun_bundle **bundle)
{
    recv_call call = {.local_sender = local_sender, .deadline_ns = deadline_after_ms(timeout_ms)};
    request_set_deadline(call.deadline_ns);
    for (;;) {
        /* Departures are read before the queues, so a sender that is seen gone has had all its bundles counted. */
        uint32_t seen = futex_event_read(&job->control_block.slots[job->local_rank].mail);
        int gone = control_block_find_gone(&job->control_block, job->local_rank, local_sender);
        pthread_mutex_lock(&job->inbox.lock);
        rankrun_status status = try_receive(job, &call, bundle);
        pthread_mutex_unlock(&job->inbox.lock);
        if (status != RANKRUN_OK || *bundle)
            return status;
        if (gone >= 0 && call.fetch == FETCH_NONE) {
            status = control_block_report_gone(&job->control_block, job->local_rank, gone);
            return local_sender == RANKRUN_ANY ? error_wrap(status, "no rank is left to receive from") : status;
        }
        status = job_check_still_open(job);
        if (status == RANKRUN_OK)
            status = wait_for_sender(job, &call, seen, timeout_ms);
        if (status != RANKRUN_OK)
            return status;
    }
}

rankrun_status job_recv(rankrun_job *job, int from, int timeout_ms, rankrun_bundle **bundle)
{
    if (!bundle)
        return error_set(RANKRUN_E_INVALID, "the pointer for the received bundle is NULL");
    *bundle = NULL;
    int local_sender = RANKRUN_ANY;
    rankrun_status status = job_enter(job, "rankrun_recv()");
    if (status != RANKRUN_OK)
        return status;
    if (from != RANKRUN_ANY)
        status = job_local_peer(job, from, &local_sender);
    if (status == RANKRUN_OK)
        status = receive(job, local_sender, timeout_ms, bundle);
    request_set_deadline(NO_DEADLINE);
    job_exit(job);
    return status;
}
