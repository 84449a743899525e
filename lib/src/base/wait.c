/* Deadlines, and sleeping on a futex. */
#include "base/wait.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/error.h"

/* A signal that goes to another thread, or arrives just before the sleep, does not end the sleep. So a thread with an
 * interrupt callback also wakes this often to call it. */
enum {
    INTERRUPT_CHECK_MS = 200
};

static _Thread_local struct {
    bool (*should_stop)(void *context);
    void *context;
} interrupt;

void wait_set_interrupt(bool (*should_stop)(void *context), void *context)
{
    interrupt.should_stop = should_stop;
    interrupt.context = context;
}

int64_t clock_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * NS_PER_S + now.tv_nsec;
}

int64_t deadline_after_ms(int64_t timeout_ms)
{
    int64_t now_ns = clock_now_ns();
    return timeout_ms < 0 || timeout_ms >= (NO_DEADLINE - now_ns) / NS_PER_MS ? NO_DEADLINE
                                                                              : now_ns + timeout_ms * NS_PER_MS;
}

uint32_t futex_event_read(futex_event *self)
{
    return atomic_load(&self->count);
}

void futex_event_notify(futex_event *self)
{
    atomic_fetch_add(&self->count, 1);
    if (atomic_load(&self->sleepers) > 0)
        syscall(SYS_futex, &self->count, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

rankrun_status futex_event_wait(futex_event *self, uint32_t seen, int64_t deadline_ns)
{
    if (deadline_ns != NO_DEADLINE && clock_now_ns() >= deadline_ns)
        return RANKRUN_E_TIMEOUT;
    int64_t check_ns = interrupt.should_stop ? deadline_after_ms(INTERRUPT_CHECK_MS) : NO_DEADLINE;
    int64_t wake_ns = clock_earlier(check_ns, deadline_ns);
    struct timespec wake = {.tv_sec = wake_ns / NS_PER_S, .tv_nsec = wake_ns % NS_PER_S};

    atomic_fetch_add(&self->sleepers, 1);
    long result = syscall(SYS_futex, &self->count, FUTEX_WAIT_BITSET, seen, wake_ns == NO_DEADLINE ? NULL : &wake, NULL,
                          FUTEX_BITSET_MATCH_ANY);
    bool was_not_notified = result < 0 && errno != EAGAIN;
    atomic_fetch_sub(&self->sleepers, 1);

    if (was_not_notified && interrupt.should_stop && interrupt.should_stop(interrupt.context))
        return error_set(RANKRUN_E_INTERRUPTED, "the wait was interrupted");
    return RANKRUN_OK;
}
