/* What a rank keeps for receiving: the bundles that it has taken from its inboxes, and nobody has asked for yet. */
#pragma once

#include <pthread.h>

#include "rankrun.h"

typedef struct arrival arrival;

typedef struct {
    pthread_mutex_t lock;
    arrival *first, **end; /* in order of arrival */
    int next_inbox;        /* inboxes take turns, so that none is starved */
} inbox;

void inbox_open(inbox *self);
void inbox_close(inbox *self);

/* Opens every queued bundle ahead of its rankrun_recv(), so that its descriptors are no longer in flight. */
void inbox_make_room(rankrun_job *job);
