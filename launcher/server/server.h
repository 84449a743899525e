/* The server: answers what the ranks ask on their control sockets, from the event loop, and never waits.
 * server/requests.c has one handler for each kind of request. */
#pragma once

#include "keep/keeper.h"
#include "process/gpu_owner.h"
#include "server/connection.h"
#include "server/spool.h"
#include "store/publications.h"

typedef struct server {
    /* Set these, and then call server_open(). */
    loop *loop;
    store *bundles;
    gpu_owner *gpu;
    control_block *shared; /* the current attempt's */
    int rank_count;
    void (*on_failure)(void *context); /* the job cannot go on, and this thread's last error says why */
    void *context;
    publications *published;
    keeper *keeper;

    connection *connections; /* for each local rank */
    spool spool;
    int proxy_lock_fd; /* -1 until an upload proxy needs it. It has a record lock for each GPU */
    bool has_warned_of_stall;
} server;

rankrun_status server_open(server *self);
void server_close(server *self);

/* Creates the rank's control socket, in place of any earlier one, and gives the rank's end of it. */
rankrun_status server_connect(server *self, int local_rank, int *rank_end);

/* Starts to answer the rank. Connect all ranks first, since one rank's request may need another's socket. Returns false
 * with errno set. */
bool server_listen(server *self, int local_rank);

/* Handles what the rank has sent, closes its sockets, and frees the bundles that were kept for it. */
void server_disconnect(server *self, int local_rank);

/* Disconnects every rank, and forgets their faults. */
void server_end_attempt(server *self);
