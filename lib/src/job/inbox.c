/* Receives bundles. One leaves its inbox only once this process has all its descriptors, so running out of descriptors
 * or memory loses none. */
#include "job/inbox.h"

#include <sys/socket.h>

#include "base/scoped.h"
#include "job/bundle.h"
#include "job/job.h"

/* A bundle that has left its inbox. One that cannot be opened waits here too, so that it holds no other sender up. */
struct arrival {
    arrival *next;
    int local_sender;
    rankrun_bundle *bundle; /* NULL until it is open */
    parcel unopened;
};

static void arrival_free(arrival *self)
{
    rankrun_bundle_release(self->bundle);
    parcel_close(&self->unopened);
    free(self);
}

void inbox_open(inbox *self)
{
    *self = (inbox){.lock = PTHREAD_MUTEX_INITIALIZER, .end = &self->first};
}

void inbox_close(inbox *self)
{
    while (self->first) {
        arrival *unwanted = self->first;
        self->first = unwanted->next;
        arrival_free(unwanted);
    }
}

static int inbox_count(const rankrun_job *job)
{
    return (job->shape.local_size + SENDERS_PER_INBOX - 1) / SENDERS_PER_INBOX;
}

/* A GPU bundle goes to the GPU that the rank is configured for, if there is one. */
static rankrun_status arrival_open(const rankrun_job *job, arrival *self)
{
    if (self->bundle)
        return RANKRUN_OK;
    const device_id *own = &job->board.seats[job->local_rank].device, *theirs = &self->unopened.device;
    bool moves = !device_is_host(theirs) && !device_is_host(own);
    rankrun_status status = bundle_unpack(&self->unopened, moves ? own : theirs, &self->bundle);
    if (status == RANKRUN_OK)
        parcel_close(&self->unopened);
    return status;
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
    int local_sender = received.head->value;
    if (received.head->kind != MESSAGE_BUNDLE || local_sender < 0 || local_sender >= job->shape.local_size)
        return protocol_mismatch();
    arrival *next = malloc(sizeof *next);
    if (!next)
        return error_no_memory();
    *next = (arrival){.local_sender = local_sender};
    status = parcel_unwrap(&received, &next->unopened);
    if (status == RANKRUN_OK && !message_discard(fd))
        status = error_system("cannot receive a message");
    if (status != RANKRUN_OK) {
        arrival_free(next);
        return status;
    }
    arrival_open(job, next); /* which frees its descriptors. A failure is told to whoever asks for this bundle */
    *job->inbox.end = next;
    job->inbox.end = &next->next;
    *opened = next;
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

static arrival **find_on_list(inbox *self, int local_sender)
{
    arrival **link = &self->first;
    while (*link && local_sender != RANKRUN_ANY && (*link)->local_sender != local_sender)
        link = &(*link)->next;
    return link;
}

/* A bundle for which there is no room stays on the list. One that can never be opened here is dropped. */
static rankrun_status deliver(rankrun_job *job, arrival **link, rankrun_bundle **bundle)
{
    arrival *taken = *link;
    int sender = board_global_rank(&job->board, taken->local_sender);
    rankrun_status status = arrival_open(job, taken);
    if (status == RANKRUN_E_LIMIT)
        return error_wrap(status, "the bundle from rank %d cannot be opened now, and stays queued", sender);
    *link = taken->next;
    if (!taken->next)
        job->inbox.end = link;
    atomic_fetch_add(&board_queue_of(&job->board, job->local_rank, taken->local_sender)->taken, 1);
    bell_ring(&job->board.seats[taken->local_sender].mail);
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
        board_global_rank(&job->board, job->inbox.first->local_sender));
}

/* `*bundle` stays NULL if there is none. */
static rankrun_status try_receive(rankrun_job *job, int local_sender, rankrun_bundle **bundle)
{
    rankrun_status status = RANKRUN_OK;
    pthread_mutex_lock(&job->inbox.lock);
    if (!*find_on_list(&job->inbox, local_sender)) {
        status = control_collect_inboxes(&job->control);
        if (status == RANKRUN_OK)
            status = open_until(job, local_sender);
    }
    arrival **link = find_on_list(&job->inbox, local_sender);
    if (*link)
        status = deliver(job, link, bundle);
    else if (status != RANKRUN_OK)
        status = error_still_queued(job, status);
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
    board_seat *seat = &job->board.seats[job->local_rank];
    for (;;) {
        /* Who is gone is read first: whatever they sent is then in the inbox already. */
        uint32_t heard = bell_listen(&seat->mail);
        int gone = gone_sender(job, local_sender);
        rankrun_status status = try_receive(job, local_sender, bundle);
        if (status != RANKRUN_OK || *bundle)
            return status;
        if (gone >= 0) {
            status = board_report_gone(&job->board, job->local_rank, gone);
            return local_sender == RANKRUN_ANY ? error_wrap(status, "no rank is left to receive from") : status;
        }
        if (atomic_exchange(&seat->is_crowded, false)) {
            inbox_make_room(job);
            continue;
        }
        status = job_check_still_open(job);
        if (status == RANKRUN_OK)
            status = bell_wait(&seat->mail, heard, deadline_ns);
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
    rankrun_status status = job_enter(job, "rankrun_recv()");
    if (status != RANKRUN_OK)
        return status;
    if (from != RANKRUN_ANY)
        status = job_local_peer(job, from, &local_sender);
    if (status == RANKRUN_OK)
        status = receive(job, local_sender, deadline_after_ms(timeout_ms), bundle);
    job_exit(job);
    if (status != RANKRUN_E_TIMEOUT)
        return status;
    if (from == RANKRUN_ANY)
        return error_set(status, "no bundle came within %d ms", timeout_ms);
    return error_set(status, "no bundle came from rank %d within %d ms", from, timeout_ms);
}
