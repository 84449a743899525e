/* Exchanges between nodes. They use MPI's point-to-point calls, because a wait for those can be abandoned when a rank
 * leaves, and a wait in MPI's collectives cannot. */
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

/* The plug-in's requests are numbered by kind and then by peer node. */
typedef enum {
    REQUEST_RECEIVE_DATA,
    REQUEST_SEND_DATA,
    REQUEST_SEND_NOTICE,
    REQUEST_RECEIVE_NOTICE /* only one, for any source */
} request_kind;

enum {
    POLL_BUSY_NS = 200 * 1000,
    POLL_PAUSE_DIVISOR = 16,
    POLL_MAX_PAUSE_NS = 2 * 1000 * 1000,
    LEAVE_NOTICE_TIMEOUT_MS = 1000
};

typedef struct {
    abort_reason why;
    uint64_t exchanges; /* how many the node completed; only later ones must fail */
} leave_notice;

/* Never freed, since MPI may still use the buffers of an abandoned transfer. */
static struct {
    pthread_mutex_t lock; /* keeps exit() in one thread out of MPI while another is in it */
    const mpi_plugin *mpi;
    uint32_t generation;
    int node_rank, node_count;
    char *send_buffer, *receive_buffer;
    bool was_tried, has_left;
    int leave_notice_count;
    leave_notice own, incoming, earliest;
} internode = {.lock = PTHREAD_MUTEX_INITIALIZER};

static int request_index(request_kind kind, int node)
{
    return (int)kind * internode.node_count + node;
}

char *internode_send_buffer(void)
{
    return internode.send_buffer;
}

const char *internode_receive_buffer(void)
{
    return internode.receive_buffer;
}

/* MPI makes progress only while it is called, and offers nothing to sleep on. So waits poll, with pauses that are a
 * small fraction of the time waited so far. A notification of `event` ends a pause early. */
static rankrun_status pause_polling(futex_event *event, uint32_t seen, int64_t since_ns)
{
    int64_t now_ns = clock_now_ns(), pause_ns = (now_ns - since_ns) / POLL_PAUSE_DIVISOR;
    if (now_ns - since_ns < POLL_BUSY_NS)
        return RANKRUN_OK;
    return futex_event_wait(event, seen, now_ns + clock_earlier(pause_ns, POLL_MAX_PAUSE_NS));
}

/* ---- Leave notices ---- */

static bool post_notice_receive(void)
{
    return internode.mpi->receive(request_index(REQUEST_RECEIVE_NOTICE, 0), ANY_NODE, TAG_LEAVE_NOTICE,
                                  &internode.incoming, sizeof internode.incoming);
}

static bool receive_leave_notices(void)
{
    bool seen;
    while (internode.mpi->test(request_index(REQUEST_RECEIVE_NOTICE, 0), 1, &seen)) {
        if (!seen)
            return true;
        internode.leave_notice_count++;
        if (internode.incoming.exchanges < internode.earliest.exchanges)
            internode.earliest = internode.incoming;
        if (!post_notice_receive())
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
            internode.mpi->send(request_index(REQUEST_SEND_NOTICE, node), node, TAG_LEAVE_NOTICE, &internode.own,
                                sizeof internode.own);
    }
    futex_event never_notified = {0};
    bool sent = false;
    int64_t since_ns = clock_now_ns(), deadline_ns = deadline_after_ms(LEAVE_NOTICE_TIMEOUT_MS);
    while (internode.mpi->test(request_index(REQUEST_SEND_NOTICE, 0), internode.node_count, &sent) && !sent &&
           clock_now_ns() < deadline_ns && pause_polling(&never_notified, 0, since_ns) != RANKRUN_E_INTERRUPTED) {
    }
}

static bool is_started_here(void)
{
    return internode.mpi && internode.generation == process_generation();
}

void internode_leave(const communicator *comm)
{
    if (comm->rank != 0 || !is_started_here())
        return;
    pthread_mutex_lock(&internode.lock);
    abort_reason why = communicator_abort_reason(comm);
    if (why.cause != ABORT_NONE && !internode.has_left)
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
    futex_event never_notified = {0};
    for (int64_t since_ns = clock_now_ns();
         receive_leave_notices() && internode.leave_notice_count < internode.node_count - 1;)
        pause_polling(&never_notified, 0, since_ns);
    internode.mpi->finish();
    pthread_mutex_unlock(&internode.lock);
}

/* ---- Exchanges ---- */

static rankrun_status abort_with_mpi_error(communicator *comm)
{
    error_format("MPI failed on node %d: %s", internode.node_rank, internode.mpi->last_error());
    return communicator_fail(comm, ABORT_MPI_FAILED);
}

static rankrun_status abort_after_exit(communicator *comm)
{
    error_format("MPI has ended, since this process is exiting; run the last collective before exit()");
    return communicator_fail(comm, ABORT_NO_MPI);
}

static rankrun_status start(void)
{
    internode.was_tried = true;
    if (internode.node_count > REDUCE_MAX_OPERANDS)
        return error_set(RANKRUN_E_UNSUPPORTED, "collectives span at most %d nodes", REDUCE_MAX_OPERANDS);
    rankrun_status status = mpi_start(internode.node_rank, internode.node_count,
                                      request_index(REQUEST_RECEIVE_NOTICE, 0) + 1, &internode.mpi);
    /* Registered after MPI's own exit handlers, so that it runs before them. */
    if (status == RANKRUN_OK && on_exit(finish_at_exit, NULL) != 0)
        return error_no_memory();
    return status;
}

/* MPI_Init() waits for every node. A node that ends before its first collective must still call it, or the others would
 * wait for ever. It does so in a child with no output, because MPI aborts the process if it cannot start, and that must
 * not fail a job that never needed it. */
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
    if (start() == RANKRUN_OK && post_notice_receive())
        finish_at_exit(EXIT_SUCCESS, NULL);
    _exit(EXIT_SUCCESS);
}

rankrun_status internode_prepare(const communicator *comm)
{
    internode.generation = process_generation();
    internode.node_rank = comm->control_block.shape.node_rank;
    internode.node_count = comm->control_block.shape.node_count;
    internode.own.why = (abort_reason){ABORT_RANK_GONE, control_block_global_rank(&comm->control_block, 0)};
    internode.earliest.exchanges = UINT64_MAX;
    return on_exit(start_at_exit, NULL) == 0 ? RANKRUN_OK : error_no_memory();
}

rankrun_status internode_open(communicator *comm)
{
    if (internode.mpi)
        return RANKRUN_OK;
    size_t buffer_bytes = 2 * comm->slot_bytes + (size_t)internode.node_count * sizeof(call_summary);
    internode.send_buffer = calloc(1, buffer_bytes);
    internode.receive_buffer = calloc(1, buffer_bytes);
    if ((internode.send_buffer && internode.receive_buffer ? start() : error_no_memory()) != RANKRUN_OK)
        return communicator_fail(comm, ABORT_NO_MPI);
    return post_notice_receive() ? RANKRUN_OK : abort_with_mpi_error(comm);
}

static rankrun_status await_transfers(communicator *comm)
{
    futex_event *event = communicator_event(comm);
    for (int64_t since_ns = clock_now_ns();;) {
        uint32_t seen = futex_event_read(event);
        bool ended = false;
        if (!receive_leave_notices() || !internode.mpi->test(0, request_index(REQUEST_SEND_NOTICE, 0), &ended))
            return abort_with_mpi_error(comm);
        if (ended) {
            internode.own.exchanges++;
            return RANKRUN_OK;
        }
        if (internode.earliest.exchanges <= internode.own.exchanges) {
            error_format("MPI failed on node %d; see the error there", internode.earliest.why.rank / comm->size);
            communicator_abort(comm, internode.earliest.why); /* the message is used only if MPI is the cause */
            return communicator_abort_error(comm);
        }
        if (communicator_must_abort(comm))
            return communicator_abort_error(comm);
        if (pause_polling(event, seen, since_ns) == RANKRUN_E_INTERRUPTED) {
            communicator_abort(comm, (abort_reason){ABORT_INTERRUPTED, internode.own.why.rank});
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
        const char *out = internode.send_buffer + (size_t)node * stride_bytes;
        char *in = internode.receive_buffer + (size_t)node * piece_bytes;
        if (node == internode.node_rank)
            memcpy(in, out, piece_bytes);
        else if ((receives && !internode.mpi->receive(request_index(REQUEST_RECEIVE_DATA, node), node, TAG_DATA, in,
                                                      piece_bytes)) ||
                 (sends &&
                  !internode.mpi->send(request_index(REQUEST_SEND_DATA, node), node, TAG_DATA, out, piece_bytes)))
            return false;
    }
    return true;
}

static rankrun_status exchange(communicator *comm, size_t piece_bytes, size_t stride_bytes, int source)
{
    pthread_mutex_lock(&internode.lock);
    rankrun_status status;
    if (internode.has_left)
        status = abort_after_exit(comm);
    else
        status =
            start_transfers(piece_bytes, stride_bytes, source) ? await_transfers(comm) : abort_with_mpi_error(comm);
    pthread_mutex_unlock(&internode.lock);
    return status;
}

rankrun_status internode_all_to_all(communicator *comm, size_t piece_bytes, int source)
{
    return exchange(comm, piece_bytes, piece_bytes, source);
}

rankrun_status internode_all_gather(communicator *comm, size_t piece_bytes)
{
    return exchange(comm, piece_bytes, 0, EVERY_NODE);
}
