/* Spins and yields for as long as that is cheaper than a sleep. */
#include "collectives/spin_wait.h"

#include "base/wait.h"

enum {
    SPINS = 256,
    YIELD_FOR_NS = 200 * 1000,
    /* A yield that lasts this long gave a whole time slice to an unrelated process. A blocked rank would have got the
     * CPU back as soon as it was woken, so waits skip yielding for SLOW_YIELD_PENALTY times as long. */
    SLOW_YIELD_NS = 1000 * 1000,
    SLOW_YIELD_PENALTY = 16
};

/* Where ranks share CPUs, a yield helps only if it runs a rank that has yet to arrive, and beside a busy process it
 * often does not. So yields have a budget, in units of roughly 0.1 us of CPU. Each yield adds to a debt, and each wait
 * that ends without blocking takes the cost of a sleep off it. Every wait also takes a little off, so that yielding is
 * tried again later. At MAX_YIELD_DEBT, waits block at once. */
enum {
    YIELD_COST = 8,
    SLEEP_COST = 24,
    ALLOWANCE_PER_WAIT = 1,
    WORK_BYTES_PER_UNIT = 512,
    MAX_YIELD_DEBT = 128 * YIELD_COST
};

#define MAX_PENALTY_NS (100 * NS_PER_MS)

void cpu_union_add_own(cpu_union *self)
{
    cpu_set_t allowed;
    bool known = sched_getaffinity(0, sizeof allowed, &allowed) == 0; /* it fails where the set is too small */
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if ((!known || CPU_ISSET(cpu, &allowed)) && !atomic_exchange(&self->seen[cpu], 1))
            atomic_fetch_add(&self->count, 1);
    }
}

static void reduce_debt(spin_wait *self, int amount)
{
    self->yield_debt = self->yield_debt > amount ? self->yield_debt - amount : 0;
}

void spin_wait_begin(spin_wait *self, const cpu_union *cpus, int rank_count, size_t work_bytes)
{
    self->is_oversubscribed = atomic_load(&cpus->count) < rank_count;
    self->spins_left = self->is_oversubscribed ? 0 : SPINS;
    self->yielding_since_ns = 0;
    reduce_debt(self, ALLOWANCE_PER_WAIT + (int)(work_bytes / WORK_BYTES_PER_UNIT));
}

void spin_wait_succeeded(spin_wait *self)
{
    reduce_debt(self, SLEEP_COST);
}

static void cpu_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

bool spin_wait_once(spin_wait *self)
{
    if (self->spins_left > 0) {
        self->spins_left--;
        cpu_relax();
        return true;
    }
    if (self->yield_debt + YIELD_COST > MAX_YIELD_DEBT)
        return false;
    int64_t before_ns = clock_now_ns();
    if (self->yielding_since_ns == 0)
        self->yielding_since_ns = before_ns;
    if (before_ns < self->no_yield_until_ns || before_ns - self->yielding_since_ns > YIELD_FOR_NS)
        return false;

    sched_yield();
    self->yield_debt += self->is_oversubscribed ? YIELD_COST : 0;
    int64_t after_ns = clock_now_ns();
    int64_t penalty_ns = (after_ns - before_ns) * SLOW_YIELD_PENALTY;
    if (after_ns - before_ns > SLOW_YIELD_NS)
        self->no_yield_until_ns = after_ns + clock_earlier(penalty_ns, MAX_PENALTY_NS);
    return true;
}
