/* The control block: memory that the launcher and the ranks of one attempt on one node all map. It says who is still
 * there, and holds the futex events that ranks sleep on. It holds no reference counts: a rank that dies leaks nothing.
 */
#pragma once

#include "base/wait.h"
#include "ipc/activity.h"
#include "memory/backend.h"

enum {
    NODE_MAX_RANKS = 4096
};

typedef enum {
    SLOT_EMPTY = 0, /* the rank has not called rankrun_init(), and still may */
    SLOT_JOINED = 1,
    SLOT_FINALIZED = 2,
    SLOT_EXITED = 3
} slot_state;

typedef enum {
    MODEL_NONE = 0,
    MODEL_LOADING = 1,
    MODEL_READY = 2,
    MODEL_FAILED = 3
} model_state;

/* One for each rank of the node. */
typedef struct {
    _Alignas(64) _Atomic uint32_t state; /* a slot_state */
    _Atomic uint32_t missed_peer;        /* 1 + the local rank that this one was first told is gone; 0 if none */
    _Atomic int32_t in_flight;           /* the descriptors in its inbox, and the inbox itself until it is received */
    _Atomic uint32_t is_spooling; /* set when it sends a MESSAGE_SPOOL, and cleared when the supervisor reads one */
    futex_event mail;             /* wakes it for a bundle, room to send one, an answer, or a peer's departure */
    uint64_t rules_offset_bytes;  /* of its rule list, in the control block's rules */
    device_id device;             /* the device that it is configured for */
    _Atomic uint64_t claim;       /* the round and the value of its last job_compare() */
} rank_slot;

typedef enum {
    FETCH_NONE = 0,
    FETCH_ASKED = 1,  /* the receiver wants the sender's next bundle from the spool */
    FETCH_REFUSED = 2 /* the spool has that bundle, and could not send it */
} fetch_state;

/* The bundles from one rank to another. They are numbered modulo 256, so the next to be received is `taken`. */
typedef struct {
    _Atomic uint8_t sent; /* a bundle counts as queued only once this includes it */
    _Atomic uint8_t taken;
    _Atomic uint8_t fetch;    /* a fetch_state */
    _Atomic uint16_t spooled; /* the spooled_bit() of each that went to the spool, and not to the inbox */
} bundle_queue;

static inline uint16_t spooled_bit(uint8_t number)
{
    return (uint16_t)(1U << number % 16);
}

/* What is fixed for the attempt. Every node has `local_size` ranks. */
typedef struct {
    int32_t local_size;
    int32_t node_count;
    int32_t node_rank;
    int32_t restart_count;
    uint64_t rules_bytes;
    uint64_t collective_bytes;
} node_shape;

typedef struct { // NOLINT(clang-analyzer-optin.performance.Padding): each futex event has a cache line to itself
    uint32_t magic;
    uint32_t version;
    node_shape shape;
    _Atomic uint32_t model;        /* a model_state */
    _Atomic uint32_t departures;   /* counts up whenever a rank finalises or exits */
    _Atomic uint32_t publications; /* counts up whenever a lookup, keep or restore may get another answer than before */
    _Alignas(64) futex_event changes; /* notified when one of those changes; collectives sleep on it too */
    _Alignas(64) futex_event fetches; /* notified when a rank asks the spool for a bundle, or leaves */
    _Atomic int32_t in_flight;        /* the sum over the slots */
    _Atomic int32_t spooling;         /* the descriptors of each MESSAGE_SPOOL that the supervisor has yet to read */
} control_block_header;

/* One process's view of the control block. All zeros is a closed one. */
typedef struct {
    control_block_header *header;
    size_t size_bytes;
    node_shape shape;
    rank_slot *slots;
    bundle_queue *queues; /* see control_block_queue() */
    char *rules;
    void *collective_area; /* page-aligned, and zeros at first */
    rank_activity *activities;
} control_block;

uint64_t control_block_size_bytes(const node_shape *shape);
rankrun_status control_block_create(const node_shape *shape, control_block *result, int *fd);
rankrun_status control_block_open(int fd, control_block *result);
void control_block_close(control_block *self);

/* Marks a rank as finalised or exited, and wakes every rank that may be waiting for it. */
void control_block_depart(control_block *self, int local_rank, slot_state how);

/* Records that `local_rank` has been told that `local_peer` is gone, so that its own failure counts as a consequence.
 * Sets a message that names the peer, and returns RANKRUN_E_PEER_GONE. */
rankrun_status control_block_report_gone(control_block *self, int local_rank, int local_peer);

/* The peer, if it is gone; for RANKRUN_ANY, one of the other ranks if they all are. Otherwise -1. */
int control_block_find_gone(const control_block *self, int local_rank, int local_peer);

/* Wakes the ranks that wait for a published bundle or a kept step, so that they ask for it again. */
static inline void control_block_announce_publication(const control_block *self)
{
    atomic_fetch_add(&self->header->publications, 1);
    futex_event_notify(&self->header->changes);
}

static inline bool control_block_is_gone(const control_block *self, int local_rank)
{
    return atomic_load(&self->slots[local_rank].state) >= SLOT_FINALIZED;
}

static inline int control_block_global_rank(const control_block *self, int local_rank)
{
    return self->shape.node_rank * self->shape.local_size + local_rank;
}

static inline void control_block_count_in_flight(const control_block *self, int local_receiver, int32_t change)
{
    atomic_fetch_add(&self->slots[local_receiver].in_flight, change);
    atomic_fetch_add(&self->header->in_flight, change);
}

static inline bundle_queue *control_block_queue(const control_block *self, int local_receiver, int local_sender)
{
    return &self->queues[(size_t)local_receiver * (size_t)self->shape.local_size + (size_t)local_sender];
}
