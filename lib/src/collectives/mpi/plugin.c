/* The plug-in: the only file that includes mpi.h. */
#include "plugin.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static MPI_Comm nodes;
static MPI_Request *requests;
static bool *is_receive;
static int request_count;
static char message[MPI_MAX_ERROR_STRING + 200];

static bool succeeded(int code)
{
    int length;
    if (code != MPI_SUCCESS && MPI_Error_string(code, message, &length) != MPI_SUCCESS)
        snprintf(message, sizeof message, "error %d", code);
    return code == MPI_SUCCESS;
}

static bool make_tickets(int ticket_count)
{
    requests = calloc((size_t)ticket_count, sizeof(MPI_Request));
    is_receive = calloc((size_t)ticket_count, sizeof *is_receive);
    if (!requests || !is_receive) {
        snprintf(message, sizeof message, "out of memory");
        return false;
    }
    while (request_count < ticket_count)
        requests[request_count++] = MPI_REQUEST_NULL;
    return true;
}

static bool plugin_start(int node_rank, int node_count, int ticket_count)
{
    int running, thread_level, rank, size;
    if (!make_tickets(ticket_count) || !succeeded(MPI_Initialized(&running)))
        return false;
    if (running) {
        snprintf(message, sizeof message,
                 "the program has started it already; use either MPI or rankrun's collectives");
        return false;
    }
    if (!succeeded(MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &thread_level)) ||
        !succeeded(MPI_Comm_split(MPI_COMM_WORLD, 0, node_rank, &nodes)) ||
        !succeeded(MPI_Comm_set_errhandler(nodes, MPI_ERRORS_RETURN)) || !succeeded(MPI_Comm_rank(nodes, &rank)) ||
        !succeeded(MPI_Comm_size(nodes, &size)))
        return false;
    if (rank == node_rank && size == node_count)
        return true;
    snprintf(message, sizeof message,
             "this is node %d of %d, but MPI makes it %d of %d; start one rankrun for each node, with the mpirun of "
             "the MPI that rankrun was built with",
             node_rank, node_count, rank, size);
    return false;
}

static bool plugin_send(int ticket, int node, int tag, const void *data, size_t size_bytes)
{
    is_receive[ticket] = false;
    return succeeded(MPI_Isend(data, (int)size_bytes, MPI_BYTE, node, tag, nodes, &requests[ticket]));
}

static bool plugin_receive(int ticket, int node, int tag, void *data, size_t size_bytes)
{
    is_receive[ticket] = true;
    int source = node == ANY_NODE ? MPI_ANY_SOURCE : node;
    return succeeded(MPI_Irecv(data, (int)size_bytes, MPI_BYTE, source, tag, nodes, &requests[ticket]));
}

static bool plugin_test(int first_ticket, int ticket_count, bool *ended)
{
    int flag = 1;
    for (int ticket = first_ticket; flag && ticket < first_ticket + ticket_count; ticket++) {
        if (requests[ticket] != MPI_REQUEST_NULL && !succeeded(MPI_Test(&requests[ticket], &flag, MPI_STATUS_IGNORE)))
            return false;
    }
    *ended = flag;
    return true;
}

static bool discard_arrivals(void)
{
    int arrived, size_bytes;
    MPI_Status status;
    while (succeeded(MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, nodes, &arrived, &status))) {
        if (!arrived)
            return true;
        char *bin = succeeded(MPI_Get_count(&status, MPI_BYTE, &size_bytes)) ? malloc((size_t)size_bytes + 1) : NULL;
        bool discarded = bin && succeeded(MPI_Recv(bin, size_bytes, MPI_BYTE, status.MPI_SOURCE, status.MPI_TAG, nodes,
                                                   MPI_STATUS_IGNORE));
        free(bin);
        if (!discarded)
            break;
    }
    return false;
}

/* MPI_Finalize() may hang or complain unless every transfer has ended. */
static void plugin_finish(void)
{
    for (int ticket = 0; ticket < request_count; ticket++) {
        if (requests[ticket] != MPI_REQUEST_NULL && is_receive[ticket])
            MPI_Cancel(&requests[ticket]);
    }
    for (bool ended = false; !ended;) {
        if (!discard_arrivals() || !plugin_test(0, request_count, &ended))
            break;
    }
    MPI_Finalize();
}

static const char *plugin_last_error(void)
{
    return message;
}

__attribute__((visibility("default"))) const mpi_plugin rankrun_mpi_plugin_1 = {
    plugin_start, plugin_send, plugin_receive, plugin_test, plugin_finish, plugin_last_error};
