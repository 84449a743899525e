/* The first phase of a wait: spin if every rank has a CPU, then yield, until blocking on a futex is cheaper. */
#pragma once

#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* The union of the CPU affinities of a node's ranks. It lives in shared memory, and starts as zeros. */
typedef struct {
    _Atomic int32_t count;
    _Atomic uint8_t seen[CPU_SETSIZE];
} cpu_union;

/* Adds the calling thread's affinity. */
void cpu_union_add_own(cpu_union *self);

/* One rank's state, kept from wait to wait. It starts as zeros. */
typedef struct {
    int spins_left;
    bool is_oversubscribed;
    int yield_debt;            /* the cost of yields that have not paid off; only if oversubscribed */
    int64_t yielding_since_ns; /* 0 until this wait's first yield */
    int64_t no_yield_until_ns;
} spin_wait;

/* Starts a wait for ranks that each have about `work_bytes` to copy before they arrive. */
void spin_wait_begin(spin_wait *self, const cpu_union *cpus, int rank_count, size_t work_bytes);

/* Spins or yields once. Returns false when the caller should block on the futex instead. */
bool spin_wait_once(spin_wait *self);

/* Call it when a wait has ended without blocking. */
void spin_wait_succeeded(spin_wait *self);
