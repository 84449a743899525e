/* What a rank keeps for sending: the sockets that lead to the inboxes of its last few receivers. */
#pragma once

#include <pthread.h>

#include "ipc/control_block.h"

enum {
    OUTBOX_ROUTES = 16
};

/* The socket that leads to one rank's inbox. */
typedef struct {
    int local_peer;
    int fd; /* -1 if the slot is free */
} route;

typedef struct {
    pthread_mutex_t lock;
    route routes[OUTBOX_ROUTES];
    unsigned next_route; /* the slot to reuse next */
    int most_in_flight;  /* the descriptors that the job's inboxes may hold between them */
} outbox;

void outbox_open(outbox *self);
void outbox_close(outbox *self);
