/* How long a waiting rank stays awake: it spins if every rank has a CPU, then yields, and then should sleep. */
#pragma once

#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* The CPUs that any of a node's ranks may run on. It lives in shared memory, and starts as zeros. */
typedef struct {
    _Atomic int32_t count;
    _Atomic uint8_t seen[CPU_SETSIZE];
} cpu_census;

void cpu_census_join(cpu_census *self);

/* All zeros at first. */
typedef struct {
    int spins_left;
    bool is_oversubscribed;
    int yield_debt;            /* the cost of yields that have not paid off; only if oversubscribed */
    int64_t yielding_since_ns; /* 0 until this wait's first yield */
    int64_t no_yield_until_ns;
} spin_wait;

/* Starts a wait for ranks that each have about `work_bytes` to copy before they arrive. */
void spin_wait_begin(spin_wait *self, const cpu_census *cpus, int rank_count, size_t work_bytes);

/* Lets a moment pass, or returns false when it is time to sleep. */
bool spin_wait_once(spin_wait *self);

/* Call it when a wait has ended without a sleep. */
void spin_wait_succeeded(spin_wait *self);
