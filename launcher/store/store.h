/* The store: the bundles that the launcher holds for the ranks, by name. Each rank is sent a bundle under its own
 * policies, and a segment is closed as soon as no rank can still ask for it. The store knows nothing of processes. */
#pragma once

#include "launcher_api/ipc.h"
#include "layout/layout.h"

#define STORE_MODEL "" /* the name of the job's model, which no rank can publish */

typedef enum {
    STORE_FOR_ATTEMPT, /* a restart removes it */
    STORE_FOR_JOB      /* its snapshot outlives a restart. Its other segments are put again in each attempt */
} store_lifetime;

typedef struct store_entry store_entry;

/* All zeros is an empty store. */
typedef struct {
    store_entry *first;
} store;

/* Adds a bundle that every rank has yet to take, with all its segments missing. The name must be new. It and the layout
 * must outlive the entry. */
rankrun_status store_add(store *self, const char *name, const layout *laid, store_lifetime lifetime);

/* NULL if there is none. */
store_entry *store_find(const store *self, const char *name);

/* Does nothing if there is none. It does not read the layout, which may have been replaced already. */
void store_remove(store *self, const char *name);

/* Removes the bundles that were for the attempt. Those for the job must be taken by every rank again; if no restart can
 * follow, their snapshots are then closed too. */
void store_restart(store *self, bool is_last_attempt);

/* store_release() for every bundle. */
void store_release_all(store *self, int local_rank);

void store_close(store *self);

/* Takes over one of the layout's segments. It fails, and closes the segment, unless that one is missing. */
rankrun_status store_put(store_entry *entry, size_t index, segment made);

/* The size of the segments that have yet to be put. */
uint64_t store_missing_bytes(const store_entry *entry);

bool store_is_whole(const store_entry *entry);

/* The snapshot, which stays the store's. Its descriptor is -1 if the store has none. */
segment store_snapshot(const store_entry *entry);

/* Whether the bundle is whole, and the rank has not released it. */
bool store_can_send(const store_entry *entry, int local_rank);

bool store_was_released(const store_entry *entry, int local_rank);

/* Whether the bundle is whole, and every rank has released it. */
bool store_is_spent(const store_entry *entry);

/* Whether the rank's manifest leaves it a group to upload to its GPU. */
bool store_needs_upload(const store_entry *entry, int local_rank);

/* Sends the rank's manifest, if store_can_send(). It never blocks, and returns false with errno set. */
bool store_send(const store_entry *entry, int local_rank, int socket_fd, message_head head);

/* The rank has taken the bundle, or never will in this attempt. A second call does nothing. */
void store_release(store_entry *entry, int local_rank);
