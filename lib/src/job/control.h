/* A rank's end of its control socket. Any thread may use it. Only control_tell() and control_send() wait for the
 * launcher, which notifies the rank's futex event whenever it has read from the socket or written to it. */
#pragma once

#include <pthread.h>

#include "ipc/control_block.h"
#include "ipc/message.h"

typedef struct unclaimed_message unclaimed_message;

typedef struct {
    bool has_launcher;
    int fd; /* open until the process ends: a write to a readonly tensor is reported after rankrun_finalize() too */
    pthread_mutex_t lock;
    bool is_unanswered[UINT8_MAX + 1]; /* for each message_kind: a request of that kind is under way */
    bool is_abandoned[UINT8_MAX + 1];  /* and nobody wants its answer */
    unclaimed_message *unclaimed;      /* read while looking for another kind; the oldest is first */
} control;

/* With an `fd` of -1 there is no launcher: nothing ever arrives, and a request fails. */
void control_open(control *self, int fd);
void control_close(control *self);

void control_tell(control *self, message_kind kind);
void control_send(control *self, const message *notice);

/* `*is_sent` is false if the socket is full. */
rankrun_status control_try_tell(control *self, message_kind kind, int32_t value, bool *is_sent);

/* Takes the oldest message of a kind. The message has no head if there is none, and must be closed whatever the
 * result. */
rankrun_status control_take(control *self, message_kind kind, message *result);

/* Takes the answer to a request, or else makes the request, unless one of that kind is under way. So the answer may be
 * to an earlier request of that kind. It is of the same kind or MESSAGE_BUSY, and otherwise as above. */
rankrun_status control_ask(control *self, const message *request, message *answer);

/* Has control_ask() drop the answer to the request of that kind that is under way, if there is one. */
void control_abandon(control *self, message_kind kind);
