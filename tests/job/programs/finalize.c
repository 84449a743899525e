/* A rank in which one thread finalises while others are in the library. */
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>

#include "scenario.h"

typedef rankrun_status (*job_call)(void);

static rankrun_bundle *bundle_to_send;
static sem_t started, frozen;
static atomic_bool may_thaw;

static rankrun_status barrier(void)
{
    return rankrun_barrier(job);
}

static rankrun_status broadcast(void)
{
    return rankrun_broadcast(job, &(int64_t){0}, sizeof(int64_t), 0);
}

static rankrun_status allreduce(void)
{
    return rankrun_allreduce(job, &(int64_t){0}, 1, RANKRUN_I64, RANKRUN_SUM);
}

static rankrun_status send_to_self(void)
{
    return rankrun_send(job, bundle_to_send, rank, RANKRUN_READONLY, FOREVER);
}

static rankrun_status receive_from_self(void)
{
    rankrun_bundle *bundle = NULL;
    rankrun_status status = rankrun_recv(job, rank, FOREVER, &bundle);
    rankrun_bundle_release(bundle);
    return status;
}

static rankrun_status ask_for_the_model(void)
{
    rankrun_bundle *none;
    rankrun_status status = rankrun_model(job, &none);
    return status == RANKRUN_E_NO_MODEL ? RANKRUN_OK : status;
}

static job_call collectives[] = {barrier, broadcast, allreduce};
static job_call other_calls[] = {send_to_self, receive_from_self, ask_for_the_model};

static void *call_until_finalised(void *call)
{
    rankrun_status status;
    sem_post(&started);
    do
        status = (*(job_call *)call)();
    while (status == RANKRUN_OK);
    FAILS(status, RANKRUN_E_INVALID, "rankrun_finalize()");
    return NULL;
}

static pthread_t start_calling(job_call *call)
{
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, call_until_finalised, call) == 0);
    REQUIRE(sem_wait(&started) == 0);
    return thread;
}

/* Stops a thread at an arbitrary instruction, for as long as the other likes. */
static void freeze(int number)
{
    (void)number;
    sem_post(&frozen);
    while (!may_thaw)
        sched_yield(); // NOLINT(bugprone-signal-handler): it is a bare system call
}

/* With no launcher, so that it can join again. In every other round it does so before the thread goes on. */
static void during_a_collective(void)
{
    signal(SIGUSR1, freeze);
    for (long round = 0; round < scenario_number; round++) {
        may_thaw = false;
        pthread_t thread = start_calling(&collectives[round % 3]);
        REQUIRE(pthread_kill(thread, SIGUSR1) == 0 && sem_wait(&frozen) == 0);
        rankrun_finalize(job);
        rankrun_job *again = NULL;
        if (round % 2) {
            OK(rankrun_init(&again));
            OK(rankrun_barrier(again));
        }
        may_thaw = true;
        rankrun_finalize(again);
        REQUIRE(pthread_join(thread, NULL) == 0);
        REQUIRE(count_lines("/proc/self/maps", "rankrun-control", NULL) == 0);
        OK(rankrun_init(&job));
    }
}

static void finalize_during_every_call(long round)
{
    pthread_t threads[4] = {start_calling(&collectives[round % 3])};
    for (int i = 0; i < 3; i++)
        threads[i + 1] = start_calling(&other_calls[i]);
    rankrun_finalize(job);
    for (int i = 0; i < 4; i++)
        REQUIRE(pthread_join(threads[i], NULL) == 0);
}

static void during_every_call(void)
{
    bundle_to_send = make_numbers(0, 1, RANKRUN_READONLY);
    for (long round = 0; round < scenario_number; round++) {
        finalize_during_every_call(round);
        OK(rankrun_init(&job));
    }
    rankrun_bundle_release(bundle_to_send);
}

/* Rank 1 calls no collective, so only the finalisation can end rank 0's. */
static void while_a_collective_waits(void)
{
    rankrun_bundle *none;
    if (rank == 1) {
        FAILS(rankrun_recv(job, 0, FOREVER, &none), RANKRUN_E_PEER_GONE, "rank 0 is gone");
        return;
    }
    bundle_to_send = make_numbers(0, 1, RANKRUN_READONLY);
    finalize_during_every_call(0);
    rankrun_bundle_release(bundle_to_send);
}

static void *join_and_leave(void *unused)
{
    for (long round = 0; round < scenario_number; round++) {
        rankrun_job *own;
        rankrun_status status = rankrun_init(&own);
        if (status == RANKRUN_OK)
            OK(rankrun_send(own, bundle_to_send, 0, RANKRUN_READONLY, FOREVER) ?: receive_from_self());
        else
            FAILS(status, RANKRUN_E_INVALID, "another thread was in rankrun_finalize()");
        rankrun_finalize(own);
    }
    return unused;
}

static void during_init(void)
{
    pthread_t thread;
    bundle_to_send = make_numbers(0, 1, RANKRUN_READONLY);
    rankrun_finalize(job);
    REQUIRE(pthread_create(&thread, NULL, join_and_leave, NULL) == 0);
    join_and_leave(NULL);
    REQUIRE(pthread_join(thread, NULL) == 0);
    rankrun_bundle_release(bundle_to_send);
}

int main(int argc, char **argv)
{
    static const scenario scenarios[] = {
        {"during_a_collective", during_a_collective},
        {"during_every_call", during_every_call},
        {"while_a_collective_waits", while_a_collective_waits},
        {"during_init", during_init},
        {NULL, NULL},
    };
    REQUIRE(sem_init(&started, 0, 0) == 0 && sem_init(&frozen, 0, 0) == 0);
    return scenario_main(argc, argv, scenarios);
}
