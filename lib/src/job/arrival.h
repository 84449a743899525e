/* A received bundle that the program has not asked for yet. It may not be open: a step that fails can be tried again.
 */
#pragma once

#include "ipc/manifest.h"

typedef struct arrival {
    struct arrival *next;
    int local_sender;
    uint8_t number;         /* in its queue */
    bool holds_descriptors; /* as it did when it was put on the list */
    message received;       /* each of these three is made from the one before, which is then closed */
    manifest parsed;
    rankrun_bundle *bundle;
} arrival;

/* NULL if memory runs out. */
arrival *arrival_new(void);
void arrival_free(arrival *self);

/* Makes the bundle. One from a GPU goes to `own_device`, if that is a GPU too. */
rankrun_status arrival_open(arrival *self, const device_id *own_device);

/* An open bundle holds none, unless it is shared. */
bool arrival_holds_descriptors(const arrival *self);
