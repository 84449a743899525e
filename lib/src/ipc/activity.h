/* What a rank shows the launcher of its work, in the control block: its last heartbeat, and the call that it waits in.
 */
#pragma once

#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

#include "base/scoped.h"
#include "base/wait.h"

/* Released numbers never change. */
typedef enum {
    WAIT_NONE = 0,
    WAIT_BARRIER = 1,
    WAIT_BROADCAST = 2,
    WAIT_ALLREDUCE = 3,
    WAIT_MODEL = 4,
    WAIT_SEND = 5,
    WAIT_RECV = 6,
    WAIT_LOOKUP = 7,
    WAIT_KEEP = 8,
    WAIT_RESTORE = 9
} wait_kind;

typedef struct {
    _Alignas(8) uint32_t kind; /* a wait_kind */
    int32_t local_peer;        /* or RANKRUN_ANY */
} rank_wait;

/* Only its rank writes it, so it has a cache line to itself. */
typedef struct {
    _Alignas(64) _Atomic int64_t heartbeat_ns;
    _Atomic rank_wait wait; /* if several threads wait, that of the last to begin or end */
} rank_activity;

/* The coarse clock needs no system call on any machine. */
static inline void activity_beat(rank_activity *self)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    atomic_store_explicit(&self->heartbeat_ns, now.tv_sec * NS_PER_S + now.tv_nsec, memory_order_relaxed);
}

typedef struct {
    rank_activity *of;
} shown_wait;

static inline shown_wait activity_begin_wait(rank_activity *self, wait_kind kind, int local_peer)
{
    atomic_store_explicit(&self->wait, ((rank_wait){kind, local_peer}), memory_order_relaxed);
    return (shown_wait){self};
}

static inline void activity_end_wait(const shown_wait *wait)
{
    activity_begin_wait(wait->of, WAIT_NONE, RANKRUN_ANY);
}

/* Shows a wait until the end of the scope, which the control block must outlast. */
#define scoped_wait(block, local_rank, kind, local_peer)                                                               \
    scoped(activity_end_wait) shown_wait until_return =                                                                \
        activity_begin_wait(&(block)->activities[local_rank], kind, local_peer)
