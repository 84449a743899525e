/* Starts and joins the threads of a parallel task. */
#include "base/parallel.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/error.h"
#include "base/size.h"

typedef struct {
    rankrun_status (*work)(void *context);
    void *context;
    _Atomic rankrun_status status;
    char failure[1024];
} task;

size_t parallel_limit_to_cpus(uint64_t thread_count)
{
    cpu_set_t allowed;
    if (thread_count > 1 && sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        thread_count = size_min(thread_count, (uint64_t)CPU_COUNT(&allowed));
    return size_max(thread_count, 1);
}

static void *take_part(void *argument)
{
    task *self = argument;
    rankrun_status status = self->work(self->context), none = RANKRUN_OK;
    if (status != RANKRUN_OK && atomic_compare_exchange_strong(&self->status, &none, status))
        snprintf(self->failure, sizeof self->failure, "%s", rankrun_last_error());
    return NULL;
}

rankrun_status parallel_run(size_t thread_count, rankrun_status (*work)(void *context), void *context)
{
    if (thread_count < 2)
        return work(context);
    task shared = {.work = work, .context = context};
    pthread_t threads[PARALLEL_MAX_THREADS];
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    size_t started = 0;
    while (started + 1 < size_min(thread_count, PARALLEL_MAX_THREADS) &&
           pthread_create(&threads[started], NULL, take_part, &shared) == 0)
        started++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);

    take_part(&shared);
    for (size_t i = 0; i < started; i++)
        pthread_join(threads[i], NULL);
    return shared.status == RANKRUN_OK ? RANKRUN_OK : error_set(shared.status, "%s", shared.failure);
}
