/* Sends bundles. A bundle is one message in the receiver's inbox, so it arrives whole or not at all, and from then on
 * the kernel holds its memory. */
#include "job/outbox.h"

#include "base/scoped.h"
#include "job/job.h"
#include "job/pack.h"

typedef enum {
    POST_DONE,
    POST_QUEUE_FULL,  /* the receiver rings when it has made room */
    POST_KERNEL_FULL, /* too many descriptors are in flight */
} post_outcome;

void outbox_open(outbox *self)
{
    *self = (outbox){.lock = PTHREAD_MUTEX_INITIALIZER};
    for (int i = 0; i < OUTBOX_ROUTES; i++)
        self->routes[i].fd = -1;
}

void outbox_close(outbox *self)
{
    for (int i = 0; i < OUTBOX_ROUTES; i++)
        fd_close(&self->routes[i].fd);
}

/* The socket stays the outbox's. It is -1 if the launcher cannot pass one on just now. */
static rankrun_status find_route(rankrun_job *job, int local_peer, int *fd)
{
    outbox *self = &job->outbox;
    for (int i = 0; i < OUTBOX_ROUTES; i++) {
        *fd = self->routes[i].fd;
        if (*fd >= 0 && self->routes[i].local_peer == local_peer)
            return RANKRUN_OK;
    }
    route *slot = &self->routes[self->next_route % OUTBOX_ROUTES];
    fd_close(&slot->fd);
    slot->local_peer = local_peer;
    rankrun_status status = control_open_outbox(&job->control, local_peer, &slot->fd);
    self->next_route += slot->fd >= 0;
    *fd = slot->fd;
    return status;
}

/* An inbox is shut a moment before the board shows that its rank is gone. */
static bool will_pass(int errno_value)
{
    return errno_value == EAGAIN || errno_value == ETOOMANYREFS || errno_value == EPIPE || errno_value == ECONNRESET;
}

/* With no parcel, it only finds out whether the queue has room. */
static rankrun_status try_post(rankrun_job *job, int local_peer, const parcel *packed, post_outcome *outcome)
{
    uint8_t *sent = &job->outbox.sent[local_peer];
    uint8_t queued = (uint8_t)(*sent - atomic_load(&board_queue_of(&job->board, local_peer, job->local_rank)->taken));
    *outcome = queued < QUEUE_LENGTH ? POST_DONE : POST_QUEUE_FULL;
    if (!packed || *outcome == POST_QUEUE_FULL)
        return RANKRUN_OK;

    int fd = -1;
    *outcome = POST_KERNEL_FULL;
    rankrun_status status = find_route(job, local_peer, &fd);
    if (status != RANKRUN_OK || fd < 0)
        return status;
    if (!parcel_send(packed, fd, message_head_of(MESSAGE_BUNDLE, job->local_rank)))
        return will_pass(errno) ? RANKRUN_OK : error_system("cannot queue the bundle");
    ++*sent;
    *outcome = POST_DONE;
    return RANKRUN_OK;
}

static rankrun_status error_timed_out(int rank, post_outcome outcome)
{
    if (outcome == POST_QUEUE_FULL)
        return error_set(RANKRUN_E_TIMEOUT, "timed out: rank %d has not received the last %d bundles", rank,
                         QUEUE_LENGTH);
    return error_set(RANKRUN_E_TIMEOUT,
                     "timed out sending to rank %d: too many bundles wait to be received; raise the "
                     "limit on descriptors with \"ulimit -n\"",
                     rank);
}

/* The receiver may be waiting for this very bundle, while others that are queued for it keep it from being sent. */
static void ask_for_room(rankrun_job *job, int local_peer)
{
    board_seat *receiver = &job->board.seats[local_peer];
    if (!atomic_exchange(&receiver->is_crowded, true))
        bell_ring(&receiver->mail);
}

static rankrun_status post(rankrun_job *job, int local_peer, const parcel *packed, int64_t deadline_ns)
{
    bell *own = &job->board.seats[job->local_rank].mail;
    for (backoff pause = {0};;) {
        uint32_t heard = bell_listen(own);
        if (board_is_gone(&job->board, local_peer))
            return board_report_gone(&job->board, job->local_rank, local_peer);
        post_outcome outcome;
        pthread_mutex_lock(&job->outbox.lock);
        rankrun_status status = try_post(job, local_peer, packed, &outcome);
        pthread_mutex_unlock(&job->outbox.lock);
        if (status != RANKRUN_OK || outcome == POST_DONE)
            return status;

        status = job_check_still_open(job);
        if (status == RANKRUN_OK && outcome == POST_QUEUE_FULL) {
            status = bell_wait(own, heard, deadline_ns);
        } else if (status == RANKRUN_OK) {
            if (pause.interval_ms > 0) /* it did not pass by itself */
                ask_for_room(job, local_peer);
            status = bell_back_off(own, heard, deadline_ns, &pause);
        }
        if (status == RANKRUN_E_TIMEOUT)
            return error_timed_out(board_global_rank(&job->board, local_peer), outcome);
        if (status != RANKRUN_OK)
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

    /* Waiting for room first spares a send that times out its copy. */
    int64_t deadline_ns = deadline_after_ms(timeout_ms);
    status = post(job, local_peer, NULL, deadline_ns);
    if (status != RANKRUN_OK)
        return status;

    board_seat *receiver = &job->board.seats[local_peer];
    const char one_policy[] = {(char)policy, '*', '\0', '\0'};
    const char *rules = policy == RANKRUN_CONFIGURED ? job->board.rules + receiver->rules_offset_bytes : one_policy;
    scoped(parcel_close) parcel packed;
    status = bundle_pack(bundle, rules, &packed);
    if (status == RANKRUN_OK)
        status = post(job, local_peer, &packed, deadline_ns);
    if (status == RANKRUN_OK)
        bell_ring(&receiver->mail);
    return status;
}

rankrun_status rankrun_send(rankrun_job *job, rankrun_bundle *bundle, int to, rankrun_policy policy, int timeout_ms)
{
    rankrun_status status = job_enter(job, "rankrun_send()");
    if (status != RANKRUN_OK)
        return status;
    status = send_bundle(job, bundle, to, policy, timeout_ms);
    job_exit(job);
    return status;
}
