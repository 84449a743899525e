/* What a rank keeps for sending: how much it has sent to each peer, and the sockets to the last few. */
#pragma once

#include <pthread.h>

#include "ipc/board.h"

enum {
    OUTBOX_ROUTES = 16
};

typedef struct {
    int local_peer;
    int fd; /* -1 if the slot is free */
} route;

typedef struct {
    pthread_mutex_t lock;
    route routes[OUTBOX_ROUTES];
    unsigned next_route;           /* the slot to reuse next */
    uint8_t sent[BOARD_MAX_RANKS]; /* modulo 256, as the board's `taken` */
} outbox;

void outbox_open(outbox *self);
void outbox_close(outbox *self);
