/* Exchanges between nodes, built on MPI's point-to-point transfers, which unlike its collectives can be given up. */
#include "collectives/internode.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "base/forks.h"
#include "collectives/mpi_loader.h"

enum {
    TAG_DATA = 1,
    TAG_LEAVE_NOTICE = 2
};

/* Each kind has a ticket for each node. */
typedef enum {
    TICKETS_RECEIVE,
    TICKETS_SEND,
    TICKETS_LEAVE_NOTICE,
    TICKET_LISTEN /* just one */
} ticket_kind;

enum {
    POLL_BUSY_NS = 200 * 1000,
    POLL_PAUSE_DIVISOR = 16,
    POLL_MAX_PAUSE_NS = 2 * 1000 * 1000,
    LEAVE_NOTICE_TIMEOUT_MS = 1000
};

typedef struct {
    halt why;
    uint64_t exchanges; /* that the node finished: its part in those is done */
} leave_notice;

/* None of it is ever freed, since MPI may still use the buffers of a transfer that was given up. */
static struct {
    pthread_mutex_t lock; /* keeps exit() in one thread out of MPI while another is in it */
    const mpi_plugin *mpi;
    uint32_t generation;
    int node_rank, node_count;
    char *outbox, *inbox;
    bool was_tried, has_left;
    int leave_notice_count;
    leave_notice own, incoming, earliest;
} internode = {.lock = PTHREAD_MUTEX_INITIALIZER};

static int ticket_of(ticket_kind kind, int node)
{
    return (int)kind * internode.node_count + node;
}

char *internode_send_buffer(void)
{
    return internode.outbox;
}

const char *internode_receive_buffer(void)
{
    return internode.inbox;
}

/* MPI moves data only while it is called, and offers nothing to sleep on. So this wait polls, with pauses that are a
 * small part of the time that it has lasted. Local news ends a pause. */
static rankrun_status pause_polling(futex_event *news, uint32_t seen, int64_t since_ns)
{
    int64_t now_ns = clock_now_ns(), pause_ns = (now_ns - since_ns) / POLL_PAUSE_DIVISOR;
    if (now_ns - since_ns < POLL_BUSY_NS)
        return RANKRUN_OK;
    return futex_event_wait(news, seen, now_ns + (pause_ns < POLL_MAX_PAUSE_NS ? pause_ns : POLL_MAX_PAUSE_NS));
}

/* ---- Leave notices ---- */

static bool expect_leave_notice(void)
{
    return internode.mpi->receive(ticket_of(TICKET_LISTEN, 0), ANY_NODE, TAG_LEAVE_NOTICE, &internode.incoming,
                                  sizeof internode.incoming);
}

static bool receive_leave_notices(void)
{
    bool seen;
    while (internode.mpi->test(ticket_of(TICKET_LISTEN, 0), 1, &seen)) {
        if (!seen)
            return true;
        internode.leave_notice_count++;
        if (internode.incoming.exchanges < internode.earliest.exchanges)
            internode.earliest = internode.incoming;
        if (!expect_leave_notice())
            break;
    }
    return false;
}

static void send_leave_notice(void)
{
    if (internode.has_left)
        return;
    internode.has_left = true;
    for (int node = 0; node < internode.node_count; node++) {
        if (node != internode.node_rank)
            internode.mpi->send(ticket_of(TICKETS_LEAVE_NOTICE, node), node, TAG_LEAVE_NOTICE, &internode.own,
                                sizeof internode.own);
    }
    futex_event silent = {0};
    bool sent = false;
    int64_t since_ns = clock_now_ns(), deadline_ns = deadline_after_ms(LEAVE_NOTICE_TIMEOUT_MS);
    while (internode.mpi->test(ticket_of(TICKETS_LEAVE_NOTICE, 0), internode.node_count, &sent) && !sent &&
           clock_now_ns() < deadline_ns && pause_polling(&silent, 0, since_ns) != RANKRUN_E_INTERRUPTED) {
    }
}

static bool is_started_here(void)
{
    return internode.mpi && internode.generation == process_generation();
}

void internode_leave(const communicator *ranks)
{
    if (ranks->rank != 0 || !is_started_here())
        return;
    pthread_mutex_lock(&internode.lock);
    halt why = communicator_halt_reason(ranks);
    if (why.cause != HALT_NONE && !internode.has_left)
        internode.own.why = why;
    send_leave_notice();
    pthread_mutex_unlock(&internode.lock);
}

/* MPI_Finalize() waits for every node, and a launcher fails a job that ends without it. So it is left until the exit
 * status is known: a failing rank skips it, and the launcher then ends the other nodes. */
static void finish_at_exit(int exit_status, void *unused)
{
    (void)unused;
    if (exit_status % 256 != 0 || !is_started_here() || pthread_mutex_trylock(&internode.lock) != 0)
        return;
    wait_set_interrupt(NULL, NULL); /* the binding that set it may have shut down */
    send_leave_notice();
    futex_event silent = {0};
    for (int64_t since_ns = clock_now_ns();
         receive_leave_notices() && internode.leave_notice_count < internode.node_count - 1;)
        pause_polling(&silent, 0, since_ns);
    internode.mpi->finish();
    pthread_mutex_unlock(&internode.lock);
}

/* ---- Exchanges ---- */

static rankrun_status halt_with(communicator *ranks, halt why)
{
    communicator_halt(ranks, why);
    return communicator_report_halt(ranks);
}

static rankrun_status halt_with_mpi_error(communicator *ranks)
{
    error_format("MPI failed on node %d: %s", internode.node_rank, internode.mpi->last_error());
    return halt_with(ranks, (halt){HALT_MPI_FAILED, internode.own.why.rank});
}

static rankrun_status halt_after_exit(communicator *ranks)
{
    error_format("MPI has ended, since this process is exiting; run the last collective before exit()");
    return halt_with(ranks, (halt){HALT_NO_MPI, internode.own.why.rank});
}

static rankrun_status start(void)
{
    internode.was_tried = true;
    if (internode.node_count > REDUCE_MAX_OPERANDS)
        return error_set(RANKRUN_E_UNSUPPORTED, "collectives span at most %d nodes", REDUCE_MAX_OPERANDS);
    rankrun_status status =
        mpi_start(internode.node_rank, internode.node_count, ticket_of(TICKET_LISTEN, 0) + 1, &internode.mpi);
    /* Registered after MPI's own exit handlers, so that it runs before them. */
    if (status == RANKRUN_OK && on_exit(finish_at_exit, NULL) != 0)
        return error_no_memory();
    return status;
}

/* Starting MPI takes every node. One that ends before its first collective must still take part, or the others would
 * wait in theirs for ever. A silent child does that: MPI aborts where it cannot start, which must not fail a job that
 * had no use for it. */
static void start_at_exit(int exit_status, void *unused)
{
    (void)unused;
    if (exit_status % 256 != 0 || internode.was_tried || internode.generation != process_generation() ||
        !getenv("RANKRUN_MPI"))
        return;
    fflush(NULL); /* or the child might write it too */
    pid_t child = fork();
    if (child > 0)
        TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    if (child != 0)
        return;
    int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
    dup2(nowhere, STDOUT_FILENO);
    dup2(nowhere, STDERR_FILENO);
    internode.generation = process_generation();
    if (start() == RANKRUN_OK && expect_leave_notice())
        finish_at_exit(EXIT_SUCCESS, NULL);
    _exit(EXIT_SUCCESS);
}

rankrun_status internode_prepare(const communicator *ranks)
{
    internode.generation = process_generation();
    internode.node_rank = ranks->control_block->shape.node_rank;
    internode.node_count = ranks->control_block->shape.node_count;
    internode.own.why = (halt){HALT_GONE, control_block_global_rank(ranks->control_block, 0)};
    internode.earliest.exchanges = UINT64_MAX;
    return on_exit(start_at_exit, NULL) == 0 ? RANKRUN_OK : error_no_memory();
}

rankrun_status internode_open(communicator *ranks)
{
    if (internode.mpi)
        return RANKRUN_OK;
    size_t box_bytes = 2 * ranks->slot_bytes + (size_t)internode.node_count * sizeof(verdict);
    internode.outbox = calloc(1, box_bytes);
    internode.inbox = calloc(1, box_bytes);
    if ((internode.outbox && internode.inbox ? start() : error_no_memory()) != RANKRUN_OK)
        return halt_with(ranks, (halt){HALT_NO_MPI, internode.own.why.rank});
    return expect_leave_notice() ? RANKRUN_OK : halt_with_mpi_error(ranks);
}

static rankrun_status await_transfers(communicator *ranks)
{
    futex_event *news = &ranks->control_block->header->news;
    for (int64_t since_ns = clock_now_ns();;) {
        uint32_t seen = futex_event_read(news);
        bool ended = false;
        if (!receive_leave_notices() || !internode.mpi->test(0, ticket_of(TICKETS_LEAVE_NOTICE, 0), &ended))
            return halt_with_mpi_error(ranks);
        if (ended) {
            internode.own.exchanges++;
            return RANKRUN_OK;
        }
        if (internode.earliest.exchanges <= internode.own.exchanges) {
            error_format("MPI failed on node %d; see the error there", internode.earliest.why.rank / ranks->size);
            return halt_with(ranks, internode.earliest.why); /* which keeps that message only if it is the cause */
        }
        if (communicator_is_doomed(ranks))
            return communicator_report_halt(ranks);
        if (pause_polling(news, seen, since_ns) == RANKRUN_E_INTERRUPTED) {
            communicator_halt(ranks, (halt){HALT_INTERRUPTED, internode.own.why.rank});
            return RANKRUN_E_INTERRUPTED;
        }
    }
}

static bool start_transfers(size_t piece_bytes, size_t stride_bytes, int source)
{
    bool sends = source == EVERY_NODE || source == internode.node_rank;
    /* Each node begins after itself, so that they do not all send to the same one at once. */
    for (int step = 1; step <= internode.node_count; step++) {
        int node = (internode.node_rank + step) % internode.node_count;
        bool receives = source == EVERY_NODE || source == node;
        const char *out = internode.outbox + (size_t)node * stride_bytes;
        char *in = internode.inbox + (size_t)node * piece_bytes;
        if (node == internode.node_rank)
            memcpy(in, out, piece_bytes);
        else if ((receives &&
                  !internode.mpi->receive(ticket_of(TICKETS_RECEIVE, node), node, TAG_DATA, in, piece_bytes)) ||
                 (sends && !internode.mpi->send(ticket_of(TICKETS_SEND, node), node, TAG_DATA, out, piece_bytes)))
            return false;
    }
    return true;
}

static rankrun_status exchange(communicator *ranks, size_t piece_bytes, size_t stride_bytes, int source)
{
    pthread_mutex_lock(&internode.lock);
    rankrun_status status;
    if (internode.has_left)
        status = halt_after_exit(ranks);
    else
        status =
            start_transfers(piece_bytes, stride_bytes, source) ? await_transfers(ranks) : halt_with_mpi_error(ranks);
    pthread_mutex_unlock(&internode.lock);
    return status;
}

rankrun_status internode_all_to_all(communicator *ranks, size_t piece_bytes, int source)
{
    return exchange(ranks, piece_bytes, piece_bytes, source);
}

rankrun_status internode_all_gather(communicator *ranks, size_t piece_bytes)
{
    return exchange(ranks, piece_bytes, 0, EVERY_NODE);
}
