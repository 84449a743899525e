/* What librankrun needs of MPI. No two MPIs share an ABI, so a plug-in is built for each, and loaded only by a job
 * that has several nodes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* A change to the interface changes this name. */
#define MPI_PLUGIN_SYMBOL "rankrun_mpi_plugin_1"

enum {
    ANY_NODE = -1
};

/* Transfers are non-blocking. Each uses a request, an index into the plug-in's array of MPI_Request that the caller
 * picks. Calls return false on failure. */
typedef struct {
    /* Initialises MPI, which waits for every node. Requests run from 0 to request_count - 1. */
    bool (*start)(int node_rank, int node_count, int request_count);
    bool (*send)(int request, int node, int tag, const void *data, size_t size_bytes);
    bool (*receive)(int request, int node, int tag, void *data, size_t size_bytes);

    /* Makes progress on all transfers, and tells whether these are all complete. An unused request counts as such. */
    bool (*test)(int first_request, int request_count, bool *ended);

    /* Discards unreceived messages, and finalises MPI. Call it once every other node's last message has arrived. */
    void (*finish)(void);

    const char *(*last_error)(void);
} mpi_plugin;
