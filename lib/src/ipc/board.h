/* The board: memory that the launcher and the ranks of one attempt on one node all map. It says who is still there,
 * and holds the bells that ranks sleep on. Nothing's lifetime depends on what it holds. */
#pragma once

#include "base/wait.h"
#include "memory/backend.h"

enum {
    BOARD_MAX_RANKS = 4096
};

typedef enum {
    SEAT_EMPTY = 0, /* the rank has not called rankrun_init(), and still may */
    SEAT_JOINED = 1,
    SEAT_FINALIZED = 2,
    SEAT_EXITED = 3
} seat_state;

typedef enum {
    MODEL_NONE = 0,
    MODEL_LOADING = 1,
    MODEL_READY = 2,
    MODEL_FAILED = 3
} model_state;

/* One for each rank of the node. */
typedef struct {
    _Alignas(64) _Atomic uint32_t state; /* a seat_state */
    _Atomic uint32_t missed_peer;        /* 1 + the local rank that this one was first told is gone; 0 if none */
    _Atomic int32_t in_flight;    /* the descriptors in its inbox, and that socket itself until it is picked up */
    _Atomic uint32_t is_spooling; /* the supervisor has read no MESSAGE_SPOOL of its since it last sent one */
    bell mail;                    /* rung for a bundle, room to send one, the supervisor's answer, or a departure */
    uint64_t rules_offset_bytes;  /* of its rule list, in the board's rules */
    device_id device;             /* the device that it is configured for */
} board_seat;

typedef enum {
    FETCH_NONE = 0,
    FETCH_ASKED = 1,  /* the receiver wants the sender's next bundle from the spool */
    FETCH_REFUSED = 2 /* the spool has that bundle, and could not send it */
} fetch_state;

/* The bundles from one rank to another. They are numbered modulo 256, so the next to be received is `taken`. */
typedef struct {
    _Atomic uint8_t sent; /* a bundle is queued from the moment that this counts it, and not before */
    _Atomic uint8_t taken;
    _Atomic uint8_t fetch;    /* a fetch_state */
    _Atomic uint16_t spooled; /* the spooled_bit() of each that went to the spool, and not to the inbox */
} board_queue;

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
} board_shape;

typedef struct { // NOLINT(clang-analyzer-optin.performance.Padding): each bell has a cache line to itself
    uint32_t magic;
    uint32_t version;
    board_shape shape;
    _Atomic uint32_t model;      /* a model_state */
    _Atomic uint32_t departures; /* counts up whenever a rank finalises or exits */
    _Alignas(64) bell news;      /* rung when either of those changes; collectives sleep on it too */
    _Alignas(64) bell fetches;   /* rung when a rank asks the spool for a bundle, or leaves */
    _Atomic int32_t in_flight;   /* the sum over the seats */
    _Atomic int32_t spooling;    /* the descriptors of each MESSAGE_SPOOL that the supervisor has yet to read */
} board_header;

/* One process's view of the board. All zeros is a closed one. */
typedef struct {
    board_header *header;
    size_t size_bytes;
    board_shape shape;
    board_seat *seats;
    board_queue *queues; /* see board_queue_of() */
    char *rules;
    void *collective_area; /* page-aligned, and zeros at first */
} board;

uint64_t board_size_bytes(const board_shape *shape);
rankrun_status board_create(const board_shape *shape, board *result, int *fd);
rankrun_status board_open(int fd, board *result);
void board_close(board *self);

/* Marks a rank as finalised or exited, and wakes every rank that may be waiting for it. */
void board_depart(board *self, int local_rank, seat_state how);

/* Records that `local_rank` has been told that `local_peer` is gone, so that its own failure counts as a consequence.
 * Sets a message that names the peer, and returns RANKRUN_E_PEER_GONE. */
rankrun_status board_report_gone(board *self, int local_rank, int local_peer);

static inline bool board_is_gone(const board *self, int local_rank)
{
    return atomic_load(&self->seats[local_rank].state) >= SEAT_FINALIZED;
}

static inline int board_global_rank(const board *self, int local_rank)
{
    return self->shape.node_rank * self->shape.local_size + local_rank;
}

static inline void board_count_in_flight(const board *self, int local_receiver, int32_t change)
{
    atomic_fetch_add(&self->seats[local_receiver].in_flight, change);
    atomic_fetch_add(&self->header->in_flight, change);
}

static inline board_queue *board_queue_of(const board *self, int local_receiver, int local_sender)
{
    return &self->queues[(size_t)local_receiver * (size_t)self->shape.local_size + (size_t)local_sender];
}
