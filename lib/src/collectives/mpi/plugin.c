/* The plug-in: the only file that includes mpi.h. */
#include "plugin.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static MPI_Comm nodes;
static MPI_Request *requests;
static bool *is_receive;
static int request_total;
static char message[MPI_MAX_ERROR_STRING + 200];

static bool succeeded(int code)
{
    int length;
    if (code != MPI_SUCCESS && MPI_Error_string(code, message, &length) != MPI_SUCCESS)
        snprintf(message, sizeof message, "error %d", code);
    return code == MPI_SUCCESS;
}

static bool allocate_requests(int count)
{
    requests = calloc((size_t)count, sizeof(MPI_Request));
    is_receive = calloc((size_t)count, sizeof *is_receive);
    if (!requests || !is_receive) {
        snprintf(message, sizeof message, "out of memory");
        return false;
    }
    while (request_total < count)
        requests[request_total++] = MPI_REQUEST_NULL;
    return true;
}

static bool plugin_start(int node_rank, int node_count, int count)
{
    int running, thread_level, rank, size;
    if (!allocate_requests(count) || !succeeded(MPI_Initialized(&running)))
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

static bool plugin_send(int index, int node, int tag, const void *data, size_t size_bytes)
{
    is_receive[index] = false;
    return succeeded(MPI_Isend(data, (int)size_bytes, MPI_BYTE, node, tag, nodes, &requests[index]));
}

static bool plugin_receive(int index, int node, int tag, void *data, size_t size_bytes)
{
    is_receive[index] = true;
    int source = node == ANY_NODE ? MPI_ANY_SOURCE : node;
    return succeeded(MPI_Irecv(data, (int)size_bytes, MPI_BYTE, source, tag, nodes, &requests[index]));
}

static bool plugin_test(int first, int count, bool *ended)
{
    int flag = 1;
    for (int index = first; flag && index < first + count; index++) {
        if (requests[index] != MPI_REQUEST_NULL && !succeeded(MPI_Test(&requests[index], &flag, MPI_STATUS_IGNORE)))
            return false;
    }
    *ended = flag;
    return true;
}

static bool discard_messages(void)
{
    int arrived, size_bytes;
    MPI_Status status;
    while (succeeded(MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, nodes, &arrived, &status))) {
        if (!arrived)
            return true;
        char *unwanted =
            succeeded(MPI_Get_count(&status, MPI_BYTE, &size_bytes)) ? malloc((size_t)size_bytes + 1) : NULL;
        bool discarded = unwanted && succeeded(MPI_Recv(unwanted, size_bytes, MPI_BYTE, status.MPI_SOURCE,
                                                        status.MPI_TAG, nodes, MPI_STATUS_IGNORE));
        free(unwanted);
        if (!discarded)
            break;
    }
    return false;
}

/* MPI_Finalize() may hang or complain unless every transfer has ended. */
static void plugin_finish(void)
{
    for (int index = 0; index < request_total; index++) {
        if (requests[index] != MPI_REQUEST_NULL && is_receive[index])
            MPI_Cancel(&requests[index]);
    }
    for (bool ended = false; !ended;) {
        if (!discard_messages() || !plugin_test(0, request_total, &ended))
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
