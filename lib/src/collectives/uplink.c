/* Exchanges between nodes, built on MPI's point-to-point transfers, which unlike its collectives can be given up. */
#include "collectives/uplink.h"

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
    TAG_FAREWELL = 2
};

/* Each kind has a ticket for each node. */
typedef enum {
    TICKETS_RECEIVE,
    TICKETS_SEND,
    TICKETS_FAREWELL,
    TICKET_LISTEN /* just one */
} ticket_kind;

enum {
    POLL_BUSY_NS = 200 * 1000,
    POLL_PAUSE_DIVISOR = 16,
    POLL_MAX_PAUSE_NS = 2 * 1000 * 1000,
    FAREWELL_TIMEOUT_MS = 1000
};

typedef struct {
    halt why;
    uint64_t exchanges; /* that the node finished: its part in those is done */
} farewell;

/* None of it is ever freed, since MPI may still use the buffers of a transfer that was given up. */
static struct {
    pthread_mutex_t lock; /* keeps exit() in one thread out of MPI while another is in it */
    const mpi_plugin *mpi;
    uint32_t generation;
    int node_rank, node_count;
    char *outbox, *inbox;
    bool was_tried, has_left;
    int farewells_heard;
    farewell own, incoming, earliest;
} uplink = {.lock = PTHREAD_MUTEX_INITIALIZER};

static int ticket_of(ticket_kind kind, int node)
{
    return (int)kind * uplink.node_count + node;
}

char *uplink_outbox(void)
{
    return uplink.outbox;
}

const char *uplink_inbox(void)
{
    return uplink.inbox;
}

/* MPI moves data only while it is called, and offers nothing to sleep on. So this wait polls, with pauses that are a
 * small part of the time that it has lasted. Local news ends a pause. */
static rankrun_status pause_polling(bell *news, uint32_t heard, int64_t since_ns)
{
    int64_t now_ns = clock_now_ns(), pause_ns = (now_ns - since_ns) / POLL_PAUSE_DIVISOR;
    if (now_ns - since_ns < POLL_BUSY_NS)
        return RANKRUN_OK;
    return bell_wait(news, heard, now_ns + (pause_ns < POLL_MAX_PAUSE_NS ? pause_ns : POLL_MAX_PAUSE_NS));
}

/* ---- Farewells ---- */

static bool listen_for_farewell(void)
{
    return uplink.mpi->receive(ticket_of(TICKET_LISTEN, 0), ANY_NODE, TAG_FAREWELL, &uplink.incoming,
                               sizeof uplink.incoming);
}

static bool hear_farewells(void)
{
    bool heard;
    while (uplink.mpi->test(ticket_of(TICKET_LISTEN, 0), 1, &heard)) {
        if (!heard)
            return true;
        uplink.farewells_heard++;
        if (uplink.incoming.exchanges < uplink.earliest.exchanges)
            uplink.earliest = uplink.incoming;
        if (!listen_for_farewell())
            break;
    }
    return false;
}

static void send_farewell(void)
{
    if (uplink.has_left)
        return;
    uplink.has_left = true;
    for (int node = 0; node < uplink.node_count; node++) {
        if (node != uplink.node_rank)
            uplink.mpi->send(ticket_of(TICKETS_FAREWELL, node), node, TAG_FAREWELL, &uplink.own, sizeof uplink.own);
    }
    bell silent = {0};
    bool sent = false;
    int64_t since_ns = clock_now_ns(), deadline_ns = deadline_after_ms(FAREWELL_TIMEOUT_MS);
    while (uplink.mpi->test(ticket_of(TICKETS_FAREWELL, 0), uplink.node_count, &sent) && !sent &&
           clock_now_ns() < deadline_ns && pause_polling(&silent, 0, since_ns) != RANKRUN_E_INTERRUPTED) {
    }
}

static bool is_started_here(void)
{
    return uplink.mpi && uplink.generation == process_generation();
}

void uplink_say_farewell(const meeting *ranks)
{
    if (ranks->rank != 0 || !is_started_here())
        return;
    pthread_mutex_lock(&uplink.lock);
    halt why = meeting_halt_reason(ranks);
    if (why.cause != HALT_NONE && !uplink.has_left)
        uplink.own.why = why;
    send_farewell();
    pthread_mutex_unlock(&uplink.lock);
}

/* MPI_Finalize() waits for every node, and a launcher fails a job that ends without it. So it is left until the exit
 * status is known: a failing rank skips it, and the launcher then ends the other nodes. */
static void finish_at_exit(int exit_status, void *unused)
{
    (void)unused;
    if (exit_status % 256 != 0 || !is_started_here() || pthread_mutex_trylock(&uplink.lock) != 0)
        return;
    wait_set_interrupt(NULL, NULL); /* the binding that set it may have shut down */
    send_farewell();
    bell silent = {0};
    for (int64_t since_ns = clock_now_ns(); hear_farewells() && uplink.farewells_heard < uplink.node_count - 1;)
        pause_polling(&silent, 0, since_ns);
    uplink.mpi->finish();
    pthread_mutex_unlock(&uplink.lock);
}

/* ---- Exchanges ---- */

static rankrun_status halt_with(meeting *ranks, halt why)
{
    meeting_halt(ranks, why);
    return meeting_report_halt(ranks);
}

static rankrun_status halt_with_mpi_error(meeting *ranks)
{
    error_format("MPI failed on node %d: %s", uplink.node_rank, uplink.mpi->last_error());
    return halt_with(ranks, (halt){HALT_MPI_FAILED, uplink.own.why.rank});
}

static rankrun_status halt_after_exit(meeting *ranks)
{
    error_format("MPI has ended, since this process is exiting; run the last collective before exit()");
    return halt_with(ranks, (halt){HALT_NO_MPI, uplink.own.why.rank});
}

static rankrun_status start(void)
{
    uplink.was_tried = true;
    if (uplink.node_count > REDUCE_MAX_OPERANDS)
        return error_set(RANKRUN_E_UNSUPPORTED, "collectives span at most %d nodes", REDUCE_MAX_OPERANDS);
    rankrun_status status =
        mpi_start(uplink.node_rank, uplink.node_count, ticket_of(TICKET_LISTEN, 0) + 1, &uplink.mpi);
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
    if (exit_status % 256 != 0 || uplink.was_tried || uplink.generation != process_generation() ||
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
    uplink.generation = process_generation();
    if (start() == RANKRUN_OK && listen_for_farewell())
        finish_at_exit(EXIT_SUCCESS, NULL);
    _exit(EXIT_SUCCESS);
}

rankrun_status uplink_prepare(const meeting *ranks)
{
    uplink.generation = process_generation();
    uplink.node_rank = ranks->board->shape.node_rank;
    uplink.node_count = ranks->board->shape.node_count;
    uplink.own.why = (halt){HALT_GONE, board_global_rank(ranks->board, 0)};
    uplink.earliest.exchanges = UINT64_MAX;
    return on_exit(start_at_exit, NULL) == 0 ? RANKRUN_OK : error_no_memory();
}

rankrun_status uplink_open(meeting *ranks)
{
    if (uplink.mpi)
        return RANKRUN_OK;
    size_t box_bytes = 2 * ranks->slot_bytes + (size_t)uplink.node_count * sizeof(verdict);
    uplink.outbox = calloc(1, box_bytes);
    uplink.inbox = calloc(1, box_bytes);
    if ((uplink.outbox && uplink.inbox ? start() : error_no_memory()) != RANKRUN_OK)
        return halt_with(ranks, (halt){HALT_NO_MPI, uplink.own.why.rank});
    return listen_for_farewell() ? RANKRUN_OK : halt_with_mpi_error(ranks);
}

static rankrun_status await_transfers(meeting *ranks)
{
    bell *news = &ranks->board->header->news;
    for (int64_t since_ns = clock_now_ns();;) {
        uint32_t heard = bell_listen(news);
        bool ended = false;
        if (!hear_farewells() || !uplink.mpi->test(0, ticket_of(TICKETS_FAREWELL, 0), &ended))
            return halt_with_mpi_error(ranks);
        if (ended) {
            uplink.own.exchanges++;
            return RANKRUN_OK;
        }
        if (uplink.earliest.exchanges <= uplink.own.exchanges) {
            error_format("MPI failed on node %d; see the error there", uplink.earliest.why.rank / ranks->size);
            return halt_with(ranks, uplink.earliest.why); /* which keeps that message only if it is the cause */
        }
        if (meeting_is_doomed(ranks))
            return meeting_report_halt(ranks);
        if (pause_polling(news, heard, since_ns) == RANKRUN_E_INTERRUPTED) {
            meeting_halt(ranks, (halt){HALT_INTERRUPTED, uplink.own.why.rank});
            return RANKRUN_E_INTERRUPTED;
        }
    }
}

static bool start_transfers(size_t piece_bytes, size_t stride_bytes, int source)
{
    bool sends = source == EVERY_NODE || source == uplink.node_rank;
    /* Each node begins after itself, so that they do not all send to the same one at once. */
    for (int step = 1; step <= uplink.node_count; step++) {
        int node = (uplink.node_rank + step) % uplink.node_count;
        bool receives = source == EVERY_NODE || source == node;
        const char *out = uplink.outbox + (size_t)node * stride_bytes;
        char *in = uplink.inbox + (size_t)node * piece_bytes;
        if (node == uplink.node_rank)
            memcpy(in, out, piece_bytes);
        else if ((receives &&
                  !uplink.mpi->receive(ticket_of(TICKETS_RECEIVE, node), node, TAG_DATA, in, piece_bytes)) ||
                 (sends && !uplink.mpi->send(ticket_of(TICKETS_SEND, node), node, TAG_DATA, out, piece_bytes)))
            return false;
    }
    return true;
}

static rankrun_status exchange(meeting *ranks, size_t piece_bytes, size_t stride_bytes, int source)
{
    pthread_mutex_lock(&uplink.lock);
    rankrun_status status;
    if (uplink.has_left)
        status = halt_after_exit(ranks);
    else
        status =
            start_transfers(piece_bytes, stride_bytes, source) ? await_transfers(ranks) : halt_with_mpi_error(ranks);
    pthread_mutex_unlock(&uplink.lock);
    return status;
}

rankrun_status uplink_deal(meeting *ranks, size_t piece_bytes, int source)
{
    return exchange(ranks, piece_bytes, piece_bytes, source);
}

rankrun_status uplink_gather(meeting *ranks, size_t piece_bytes)
{
    return exchange(ranks, piece_bytes, 0, EVERY_NODE);
}
