/* Deadlines, and sleeping until another thread or process signals a change. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "rankrun.h"

#define NS_PER_MS ((int64_t)1000000)
#define NS_PER_S (1000 * NS_PER_MS)
#define NO_DEADLINE INT64_MAX

/* The monotonic clock, on which every deadline is a point. */
int64_t clock_now_ns(void);

static inline int64_t clock_earlier(int64_t a_ns, int64_t b_ns)
{
    return a_ns < b_ns ? a_ns : b_ns;
}

static inline int64_t clock_later(int64_t a_ns, int64_t b_ns)
{
    return a_ns > b_ns ? a_ns : b_ns;
}

/* A negative timeout gives NO_DEADLINE. */
int64_t deadline_after_ms(int64_t timeout_ms);

/* An event count on a futex, which may live in shared memory; all zeros is a valid one. To wait for a condition: call
 * futex_event_read(), test the condition, and then pass the value read to futex_event_wait(). Whoever changes the
 * condition calls futex_event_notify() afterwards. */
typedef struct {
    _Atomic uint32_t count;
    _Atomic uint32_t sleepers;
} futex_event;

uint32_t futex_event_read(futex_event *self);
void futex_event_notify(futex_event *self);

/* Returns RANKRUN_OK when it is worth testing the condition again, RANKRUN_E_TIMEOUT (with no message) once the
 * deadline has passed, or RANKRUN_E_INTERRUPTED. */
rankrun_status futex_event_wait(futex_event *self, uint32_t seen, int64_t deadline_ns);

/* For language bindings: while this thread sleeps in futex_event_wait(), call `should_stop` after each signal and a few
 * times a second, and end the wait if it returns true. NULL turns that off. */
void wait_set_interrupt(bool (*should_stop)(void *context), void *context);
