/* A rank's end of its control socket. Any thread may use it. */
#pragma once

#include <pthread.h>

#include "ipc/board.h"
#include "ipc/letter.h"

enum {
    MAX_INBOXES = BOARD_MAX_RANKS / SENDERS_PER_INBOX
};

typedef struct {
    bool has_launcher;
    int fd; /* open until the process ends: a write to a readonly tensor is reported after rankrun_finalize() too */
    pthread_mutex_t lock;
    uint64_t serial;
    int inbox_fds[MAX_INBOXES]; /* -1 until the launcher has sent it, which it does before anyone can write to it */
} control;

/* With an `fd` of -1 there is no launcher, and all that works is the one inbox, for sending to oneself. */
void control_open(control *self, int fd);
void control_close(control *self);

void control_tell(control *self, message_kind kind);

/* The answer is of the same kind, or MESSAGE_BUSY. It must be closed whatever the result. */
rankrun_status control_ask(control *self, message_kind kind, int32_t value, letter *answer);

/* The socket that leads to a local rank's inbox for this rank; -1 if the launcher is busy. */
rankrun_status control_open_outbox(control *self, int local_peer, int *fd);

/* Picks up the inboxes that the launcher has sent. */
rankrun_status control_collect_inboxes(control *self);

/* One of this rank's inboxes, which stays the control's; -1 if it has not been picked up. */
int control_inbox(control *self, int index);
