/* Holds the model's segments from the moment the loader sends them until no rank can need them any more. */
#pragma once

#include "ipc/manifest.h"
#include "layout/layout.h"

/* All zeros is a closed depot. */
typedef struct {
    const layout *layout;
    int table_fd;
    segment *segments; /* the descriptor is -1 before it is loaded, and once it is dropped */
    size_t segment_count;
    size_t missing;     /* segments that the loader has yet to send */
    size_t *claims;     /* for each segment: the grants that name it, of classes that still have a rank waiting */
    int *waiting_ranks; /* for each class */
} depot;

rankrun_status depot_open(depot *self, const layout *planned);
void depot_close(depot *self);

/* Every rank waits for the model anew. With `keep_snapshot`, a later attempt claims the snapshot too. */
void depot_begin_attempt(depot *self, bool keep_snapshot);

/* Takes a segment from the loader. */
void depot_store(depot *self, size_t index, segment loaded);

/* The snapshot, which stays the depot's; its descriptor is -1 if there is none. */
segment depot_snapshot(const depot *self);

/* How much the loader has to make. */
uint64_t depot_missing_bytes(const depot *self);

/* Sends a waiting rank its manifest. Returns false with errno set. */
bool depot_send(const depot *self, int local_rank, int socket_fd, message_head head);

/* The rank has taken the model, or never will. Call it once for each rank of an attempt. */
void depot_release(depot *self, int local_rank);
