/* Receives bundles. One leaves its inbox only once it is open, so running out of descriptors or memory loses none. */
#include "job/inbox.h"

#include <string.h>
#include <sys/socket.h>

#include "base/scoped.h"
#include "job/bundle.h"
#include "job/job.h"

/* A bundle, or why it can never be opened here: that is told in its place, so that it does not block the queue. */
struct arrival {
    arrival *next;
    int local_sender;
    rankrun_bundle *bundle;
    rankrun_status status;
    char *error;
};

void inbox_open(inbox *self)
{
    *self = (inbox){.lock = PTHREAD_MUTEX_INITIALIZER, .end = &self->first};
}

void inbox_close(inbox *self)
{
    while (self->first) {
        arrival *unwanted = self->first;
        self->first = unwanted->next;
        rankrun_bundle_release(unwanted->bundle);
        free(unwanted->error);
        free(unwanted);
    }
}

static int inbox_count(const rankrun_job *job)
{
    return (job->shape.local_size + SENDERS_PER_INBOX - 1) / SENDERS_PER_INBOX;
}

/* A GPU bundle goes to the GPU that the rank is configured for, if there is one. */
static rankrun_status open_letter(const rankrun_job *job, letter *received, rankrun_bundle **bundle)
{
    scoped(parcel_close) parcel unwrapped;
    rankrun_status status = parcel_unwrap(received, &unwrapped);
    const device_id *own = &job->board.seats[job->local_rank].device;
    bool moves = !device_is_host(&unwrapped.device) && !device_is_host(own);
    return status == RANKRUN_OK ? bundle_unpack(&unwrapped, moves ? own : &unwrapped.device, bundle) : status;
}

/* Moves the next bundle of an inbox to the list. `*opened` is NULL if there is none. */
static rankrun_status open_next(rankrun_job *job, int index, arrival **opened)
{
    *opened = NULL;
    int fd = control_inbox(&job->control, index);
    if (fd < 0)
        return RANKRUN_OK;
    scoped(letter_close) letter received;
    rankrun_status status = letter_peek(fd, MSG_DONTWAIT, &received);
    if (status != RANKRUN_OK || !received.head)
        return status;
    arrival next = {.local_sender = received.head->value};
    if (received.head->kind != MESSAGE_BUNDLE || next.local_sender < 0 || next.local_sender >= job->shape.local_size)
        return protocol_mismatch();

    next.status = open_letter(job, &received, &next.bundle);
    if (next.status == RANKRUN_E_LIMIT)
        return next.status;
    next.error = next.status == RANKRUN_OK ? NULL : strdup(rankrun_last_error());
    *opened = next.bundle || next.error ? malloc(sizeof next) : NULL;
    if (!*opened) {
        rankrun_bundle_release(next.bundle);
        free(next.error);
        return error_no_memory();
    }
    message_discard(fd);
    **opened = next;
    *job->inbox.end = *opened;
    job->inbox.end = &(*opened)->next;
    return RANKRUN_OK;
}

/* Opens bundles until one from that sender is on the list, or none is queued. */
static rankrun_status open_until(rankrun_job *job, int local_sender)
{
    arrival *opened = NULL;
    rankrun_status status = RANKRUN_OK;
    if (local_sender != RANKRUN_ANY) {
        do
            status = open_next(job, local_sender / SENDERS_PER_INBOX, &opened);
        while (opened && opened->local_sender != local_sender);
        return status;
    }
    for (int tried = 0; status == RANKRUN_OK && !opened && tried < inbox_count(job); tried++) {
        status = open_next(job, job->inbox.next_inbox, &opened);
        job->inbox.next_inbox = (job->inbox.next_inbox + 1) % inbox_count(job);
    }
    return status;
}

static arrival *take_from_list(inbox *self, int local_sender)
{
    for (arrival **link = &self->first; *link; link = &(*link)->next) {
        arrival *found = *link;
        if (local_sender == RANKRUN_ANY || found->local_sender == local_sender) {
            *link = found->next;
            if (!found->next)
                self->end = link;
            return found;
        }
    }
    return NULL;
}

static rankrun_status try_take(rankrun_job *job, int local_sender, arrival **taken)
{
    rankrun_status status = RANKRUN_OK;
    pthread_mutex_lock(&job->inbox.lock);
    *taken = take_from_list(&job->inbox, local_sender);
    if (!*taken) {
        status = control_collect_inboxes(&job->control);
        if (status == RANKRUN_OK)
            status = open_until(job, local_sender);
        *taken = take_from_list(&job->inbox, local_sender);
    }
    pthread_mutex_unlock(&job->inbox.lock);
    return status;
}

void inbox_make_room(rankrun_job *job)
{
    pthread_mutex_lock(&job->inbox.lock);
    control_collect_inboxes(&job->control);
    for (int index = 0; index < inbox_count(job); index++) {
        arrival *opened;
        do
            open_next(job, index, &opened);
        while (opened);
    }
    pthread_mutex_unlock(&job->inbox.lock);
}

static rankrun_status deliver(rankrun_job *job, arrival *taken, rankrun_bundle **bundle)
{
    atomic_fetch_add(board_taken(&job->board, job->local_rank, taken->local_sender), 1);
    bell_ring(&job->board.seats[taken->local_sender].mail);
    int sender = board_global_rank(&job->board, taken->local_sender);
    rankrun_status status = taken->status;
    if (status == RANKRUN_OK)
        taken->bundle->sender = sender;
    else
        error_format("the bundle from rank %d cannot be opened, and was dropped: %s", sender, taken->error);
    *bundle = taken->bundle;
    free(taken->error);
    free(taken);
    return status;
}

/* The sender, if it is gone; for RANKRUN_ANY, one of the other ranks if they all are. Otherwise -1. */
static int gone_sender(const rankrun_job *job, int local_sender)
{
    if (local_sender != RANKRUN_ANY)
        return board_is_gone(&job->board, local_sender) ? local_sender : -1;
    int gone = -1;
    for (int peer = job->shape.local_size - 1; peer >= 0; peer--) {
        if (peer == job->local_rank)
            continue;
        if (!board_is_gone(&job->board, peer))
            return -1;
        gone = peer;
    }
    return gone;
}

static rankrun_status receive(rankrun_job *job, int local_sender, int64_t deadline_ns, rankrun_bundle **bundle)
{
    bell *own = &job->board.seats[job->local_rank].mail;
    for (;;) {
        /* Who is gone is read first: whatever they sent is then in the inbox already. */
        uint32_t heard = bell_listen(own);
        int gone = gone_sender(job, local_sender);
        arrival *taken;
        rankrun_status status = try_take(job, local_sender, &taken);
        if (taken)
            return deliver(job, taken, bundle);
        if (status != RANKRUN_OK)
            return error_wrap(status, "cannot receive a bundle, which stays queued");
        if (gone >= 0) {
            status = board_report_gone(&job->board, job->local_rank, gone);
            return local_sender == RANKRUN_ANY ? error_wrap(status, "no rank is left to receive from") : status;
        }
        status = bell_wait(own, heard, deadline_ns);
        if (status != RANKRUN_OK)
            return status;
    }
}

rankrun_status rankrun_recv(rankrun_job *job, int from, int timeout_ms, rankrun_bundle **bundle)
{
    if (!bundle)
        return error_set(RANKRUN_E_INVALID, "the pointer for the received bundle is NULL");
    *bundle = NULL;
    int local_sender = RANKRUN_ANY;
    rankrun_status status = job_check(job, "rankrun_recv()");
    if (status == RANKRUN_OK && from != RANKRUN_ANY)
        status = job_local_peer(job, from, &local_sender);
    if (status == RANKRUN_OK)
        status = receive(job, local_sender, deadline_after_ms(timeout_ms), bundle);
    if (status != RANKRUN_E_TIMEOUT)
        return status;
    if (from == RANKRUN_ANY)
        return error_set(status, "no bundle came within %d ms", timeout_ms);
    return error_set(status, "no bundle came from rank %d within %d ms", from, timeout_ms);
}
