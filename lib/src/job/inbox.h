/* What a rank keeps for receiving: its inbox, and the bundles that it has read and nobody has asked for yet. */
#pragma once

#include <pthread.h>

#include "job/arrival.h"

typedef struct {
    pthread_mutex_t lock;
    int fd;                /* -1 until it is received from the launcher, which sends it before anyone can write to it */
    arrival *first, **end; /* in order of arrival */
    int count;
    int holding_count; /* of those that hold descriptors */
    int most_holding;  /* with this many, reading ahead stops */
    int next_sender;   /* whose turn it is, in a receive from any rank */
} inbox;

void inbox_open(inbox *self);
void inbox_close(inbox *self);

/* Takes a manifest that this rank sends to itself, with its number in the queue. */
rankrun_status inbox_add_own(rankrun_job *job, manifest *packed, uint8_t number);
