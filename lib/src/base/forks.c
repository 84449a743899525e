/* Keeps the library sound when any thread of the process forks, at any moment. */
#include "base/forks.h"

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint32_t generation;

void process_lock(void)
{
    pthread_mutex_lock(&lock);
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

/* At load time, so that no fork can overtake the first use of the lock. */
__attribute__((constructor(101))) static void watch_forks(void)
{
    pthread_atfork(process_lock, process_unlock, enter_child);
}
