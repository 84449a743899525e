/* The process-wide lock and the fork counter, kept right by pthread_atfork() handlers. */
#include "base/forks.h"

#include <pthread.h>
#include <time.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint32_t generation;

void process_lock(void)
{
    pthread_mutex_lock(&lock);
}

bool process_lock_briefly(void)
{
    struct timespec limit;
    clock_gettime(CLOCK_REALTIME, &limit);
    limit.tv_sec++;
    return pthread_mutex_timedlock(&lock, &limit) == 0;
}

void process_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

uint32_t process_generation(void)
{
    return generation;
}

static void enter_child(void)
{
    generation++;
    process_unlock();
}

/* At load time, so that the handlers are in place before the lock is first used. */
__attribute__((constructor(101))) static void watch_forks(void)
{
    pthread_atfork(process_lock, process_unlock, enter_child);
}
