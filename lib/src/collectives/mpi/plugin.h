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

/* A transfer runs in the background under a ticket, a number that the caller picks. Calls return false on failure. */
typedef struct {
    /* Waits for every node. Tickets run from 0 to ticket_count - 1. */
    bool (*start)(int node_rank, int node_count, int ticket_count);
    bool (*send)(int ticket, int node, int tag, const void *data, size_t size_bytes);
    bool (*receive)(int ticket, int node, int tag, void *data, size_t size_bytes);

    /* Moves all transfers along, and tells whether these have all ended. An unused ticket counts as ended. */
    bool (*test)(int first_ticket, int ticket_count, bool *ended);

    /* For when the last message of every other node has come. Drops what was not received, and waits for them all. */
    void (*finish)(void);

    const char *(*last_error)(void);
} mpi_plugin;
