/* Sends bundles. A bundle is one message, so it arrives whole or not at all. It goes straight to the receiver's inbox
 * while the job has few descriptors in flight, and otherwise to the launcher's spool. Neither way needs an answer from
 * the launcher, and on neither does the bundle depend on its sender. */
#include "job/outbox.h"

#include "base/scoped.h"
#include "job/pack.h"
#include "job/request.h"

typedef enum {
    SEND_DONE,
    SEND_QUEUE_FULL,      /* the receiver wakes this rank when it has made room */
    SEND_ROUTE_AWAITED,   /* the launcher wakes this rank when it has answered */
    SEND_LAUNCHER_BEHIND, /* the launcher wakes this rank when it has caught up */
    SEND_KERNEL_FULL,     /* too many descriptors are in flight */
} send_outcome;

/* One try at sending a bundle. */
typedef struct {
    int local_peer;
    manifest *packed; /* NULL only to wait for room in the queue */
    bundle_queue *queue;
    uint8_t number;
    bool may_await_route; /* it waits for a route to the inbox, rather than use the spool */
    bool is_overdue;      /* the deadline has passed: it sends to the spool even if the launcher is behind */
    send_outcome outcome;
} send_attempt;

void outbox_open(outbox *self)
{
    *self = (outbox){.lock = PTHREAD_MUTEX_INITIALIZER, .most_in_flight = in_flight_job_share()};
    for (int i = 0; i < OUTBOX_ROUTES; i++)
        self->routes[i].fd = -1;
}

void outbox_close(outbox *self)
{
    for (int i = 0; i < OUTBOX_ROUTES; i++)
        fd_close(&self->routes[i].fd);
}

static int find_route(const outbox *self, int local_peer)
{
    for (int i = 0; i < OUTBOX_ROUTES; i++) {
        if (self->routes[i].fd >= 0 && self->routes[i].local_peer == local_peer)
            return self->routes[i].fd;
    }
    return -1;
}

/* Gets a route from the launcher, unless that refuses or, which sets `*is_awaited`, has not answered yet. */
static rankrun_status open_route(rankrun_job *job, int local_peer, bool *is_awaited)
{
    outbox *self = &job->outbox;
    while (find_route(self, local_peer) < 0) {
        scoped(message_close) message answer;
        rankrun_status status = control_ask(&job->control, MESSAGE_OF(MESSAGE_OUTBOX, local_peer), &answer);
        *is_awaited = !answer.head;
        if (status != RANKRUN_OK || !answer.head)
            return status;
        if (answer.head->kind == MESSAGE_OUTBOX) {
            route *slot = &self->routes[self->next_route++ % OUTBOX_ROUTES];
            fd_close(&slot->fd);
            slot->local_peer = answer.head->value;
            status = message_take_fd(&answer, &slot->fd);
        }
        if (status != RANKRUN_OK || answer.head->value == local_peer)
            return status;
    }
    return RANKRUN_OK;
}

static bool send_numbered(const send_attempt *attempt, int socket_fd, message_kind kind, int32_t value)
{
    message_head head = message_head_of(kind, value);
    head.serial = attempt->number;
    return manifest_send(attempt->packed, socket_fd, head);
}

static int descriptor_count(const send_attempt *attempt)
{
    return (int)attempt->packed->segment_count + 1;
}

/* Messages that the launcher has not read count as in flight too. Once they exceed the job's share of the kernel's cap,
 * each rank may have only one unread. */
static rankrun_status send_to_spool(rankrun_job *job, send_attempt *attempt)
{
    _Atomic uint32_t *is_spooling = &job->control_block.slots[job->local_rank].is_spooling;
    _Atomic int32_t *unread = &job->control_block.header->spooling;
    int fd_count = descriptor_count(attempt);
    attempt->outcome = SEND_LAUNCHER_BEHIND;
    bool is_past_share = atomic_load(unread) + fd_count > job->outbox.most_in_flight;
    if (atomic_exchange(is_spooling, true) && is_past_share && !attempt->is_overdue)
        return RANKRUN_OK;
    atomic_fetch_add(unread, fd_count);
    if (send_numbered(attempt, job->control.fd, MESSAGE_SPOOL, attempt->local_peer)) {
        atomic_fetch_or(&attempt->queue->spooled, spooled_bit(attempt->number));
        attempt->outcome = SEND_DONE;
        return RANKRUN_OK;
    }
    atomic_fetch_sub(unread, fd_count);
    atomic_store(is_spooling, false);
    if (errno == ETOOMANYREFS)
        attempt->outcome = SEND_KERNEL_FULL;
    return errno == ETOOMANYREFS || errno == EAGAIN ? RANKRUN_OK : error_system("cannot queue the bundle");
}

/* A shared bundle that overtook a spooled one would cost the receiver a descriptor until that one had come. */
static bool suits_inbox(const rankrun_job *job, const send_attempt *attempt, int fd_count)
{
    for (size_t i = 0; i < attempt->packed->segment_count; i++) {
        if (attempt->packed->segments[i].info.is_live && atomic_load(&attempt->queue->spooled) != 0)
            return false;
    }
    return atomic_load(&job->control_block.header->in_flight) + fd_count <= job->outbox.most_in_flight &&
           atomic_load(&job->control_block.slots[attempt->local_peer].in_flight) + fd_count <= IN_FLIGHT_PER_INBOX;
}

static rankrun_status send_to_peer(rankrun_job *job, send_attempt *attempt)
{
    int fd_count = descriptor_count(attempt);
    if (!suits_inbox(job, attempt, fd_count))
        return send_to_spool(job, attempt);
    bool is_awaited = false;
    rankrun_status status = open_route(job, attempt->local_peer, &is_awaited);
    if (status != RANKRUN_OK || (is_awaited && attempt->may_await_route)) {
        attempt->outcome = SEND_ROUTE_AWAITED;
        return status;
    }
    int fd = find_route(&job->outbox, attempt->local_peer);
    if (fd < 0)
        return send_to_spool(job, attempt);
    control_block_count_in_flight(&job->control_block, attempt->local_peer, fd_count);
    if (send_numbered(attempt, fd, MESSAGE_BUNDLE, job->local_rank))
        return RANKRUN_OK;
    control_block_count_in_flight(&job->control_block, attempt->local_peer, -fd_count);
    return send_to_spool(job, attempt);
}

/* Under the outbox's lock. */
static rankrun_status try_send(rankrun_job *job, send_attempt *attempt)
{
    bundle_queue *queue = attempt->queue;
    attempt->number = atomic_load(&queue->sent);
    attempt->outcome =
        (uint8_t)(attempt->number - atomic_load(&queue->taken)) < QUEUE_LENGTH ? SEND_DONE : SEND_QUEUE_FULL;
    if (!attempt->packed || attempt->outcome == SEND_QUEUE_FULL)
        return RANKRUN_OK;
    rankrun_status status = attempt->local_peer == job->local_rank
                                ? inbox_add_own(job, attempt->packed, attempt->number)
                                : send_to_peer(job, attempt);
    if (status == RANKRUN_OK && attempt->outcome == SEND_DONE)
        atomic_fetch_add(&queue->sent, 1);
    return status;
}

static rankrun_status error_timed_out(int rank, send_outcome outcome)
{
    if (outcome == SEND_QUEUE_FULL)
        return error_set(RANKRUN_E_TIMEOUT, "timed out: rank %d has not received the last %d bundles", rank,
                         QUEUE_LENGTH);
    return error_set(RANKRUN_E_TIMEOUT, "timed out sending to rank %d: the launcher does not answer", rank);
}

static rankrun_status send_until(rankrun_job *job, int local_peer, manifest *packed, int64_t deadline_ns)
{
    scoped_wait(&job->control_block, job->local_rank, WAIT_SEND, local_peer);
    futex_event *own = &job->control_block.slots[job->local_rank].mail;
    int rank = control_block_global_rank(&job->control_block, local_peer);
    int64_t grace_ns = deadline_after_ms(LAUNCHER_GRACE_MS);
    int64_t wait_until_ns = clock_earlier(grace_ns, deadline_ns);
    int64_t overdue_ns = clock_later(grace_ns, deadline_ns);
    for (in_flight_wait stall = {0};;) {
        uint32_t seen = futex_event_read(own);
        if (control_block_is_gone(&job->control_block, local_peer))
            return control_block_report_gone(&job->control_block, job->local_rank, local_peer);
        send_attempt attempt = {.local_peer = local_peer,
                                .packed = packed,
                                .queue = control_block_queue(&job->control_block, local_peer, job->local_rank),
                                .may_await_route = clock_now_ns() < wait_until_ns,
                                .is_overdue = clock_now_ns() >= overdue_ns};
        pthread_mutex_lock(&job->outbox.lock);
        rankrun_status status = try_send(job, &attempt);
        pthread_mutex_unlock(&job->outbox.lock);
        if (status != RANKRUN_OK || attempt.outcome == SEND_DONE)
            return status;
        status = job_check_still_open(job);
        if (status != RANKRUN_OK)
            return status;

        if (attempt.outcome == SEND_KERNEL_FULL) {
            status = request_wait_at_cap(job, &stall, deadline_ns);
            if (status != RANKRUN_OK)
                return error_wrap(status, "cannot send to rank %d", rank);
            continue;
        }
        const int64_t until_ns[] = {
            [SEND_QUEUE_FULL] = deadline_ns, [SEND_ROUTE_AWAITED] = wait_until_ns, [SEND_LAUNCHER_BEHIND] = overdue_ns};
        status = futex_event_wait(own, seen, until_ns[attempt.outcome]);
        if (status == RANKRUN_E_TIMEOUT && (attempt.outcome == SEND_QUEUE_FULL || attempt.is_overdue))
            return error_timed_out(rank, attempt.outcome);
        if (status == RANKRUN_E_INTERRUPTED)
            return status;
    }
}

static rankrun_status send_bundle(rankrun_job *job, const rankrun_bundle *bundle, int to, rankrun_policy policy,
                                  int timeout_ms)
{
    int local_peer = 0;
    rankrun_status status = job_local_peer(job, to, &local_peer);
    if (status != RANKRUN_OK)
        return status;
    if (!bundle)
        return error_set(RANKRUN_E_INVALID, "the bundle to send is NULL");
    if (policy != RANKRUN_CONFIGURED && !policy_is_concrete(policy))
        return error_set(RANKRUN_E_INVALID, "%d is not a policy", (int)policy);

    /* Wait for room before packing, so that a send that times out has copied nothing. */
    int64_t deadline_ns = deadline_after_ms(timeout_ms);
    request_set_deadline(deadline_ns);
    status = send_until(job, local_peer, NULL, deadline_ns);
    if (status != RANKRUN_OK)
        return status;

    rank_slot *receiver = &job->control_block.slots[local_peer];
    const char one_policy[] = {(char)policy, '*', '\0', '\0'};
    const char *rules =
        policy == RANKRUN_CONFIGURED ? job->control_block.rules + receiver->rules_offset_bytes : one_policy;
    scoped(manifest_close) manifest packed;
    status = bundle_pack(bundle, rules, &packed);
    if (status == RANKRUN_OK)
        status = send_until(job, local_peer, &packed, deadline_ns);
    if (status == RANKRUN_OK)
        futex_event_notify(&receiver->mail);
    return status;
}

rankrun_status job_send(rankrun_job *job, rankrun_bundle *bundle, int to, rankrun_policy policy, int timeout_ms)
{
    rankrun_status status = job_enter(job, "rankrun_send()");
    if (status != RANKRUN_OK)
        return status;
    status = send_bundle(job, bundle, to, policy, timeout_ms);
    request_set_deadline(NO_DEADLINE);
    job_exit(job);
    return status;
}
