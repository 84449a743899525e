/* Scenarios that send and receive under strain: few descriptors, many threads, forks at any moment. */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>

#include "scenario.h"

enum {
    THREADS = 3,
    QUEUE_LENGTH = 16,
    HELD = 200, /* more than the descriptors that the tests allow */
    HEAP_SLACK_KIB = 1024
};

static void run_threads(void *(*work)(void *))
{
    static const long numbers[THREADS] = {0, 1, 2};
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        REQUIRE(pthread_create(&threads[i], NULL, work, (void *)&numbers[i]) == 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

static long per_thread;

static void *send_stream(void *number)
{
    for (long i = 0; i < per_thread; i++)
        send_number(i * THREADS + *(long *)number, 0, (rankrun_policy)(RANKRUN_COW + i % 4));
    return NULL;
}

/* Each sending thread's bundles come in order, so each receiving thread sees them rise. */
static void *receive_stream(void *unused)
{
    (void)unused;
    static _Atomic long sum, count;
    int64_t last[8][THREADS];
    memset(last, -1, sizeof last);
    long each = per_thread * THREADS, total = each * (world_size - 1);
    for (long i = 0; i < total / THREADS; i++) {
        rankrun_bundle *bundle = receive(RANKRUN_ANY);
        int64_t value = *numbers_of(bundle, "x"), *before = &last[rankrun_bundle_sender(bundle)][value % THREADS];
        REQUIRE(value > *before);
        *before = value;
        rankrun_bundle_release(bundle);
        sum += value;
        if (++count == total) {
            REQUIRE(atomic_exchange(&sum, 0) == (world_size - 1) * each * (each - 1) / 2);
            count = 0;
        }
    }
    return NULL;
}

static void stream_round(long bundles)
{
    per_thread = bundles / THREADS / (world_size - 1) + 1;
    run_threads(rank == 0 ? receive_stream : send_stream);
    OK(rankrun_barrier(job));
}

static void stream(void)
{
    stream_round(500);
    long before_kib = 0, after_kib = 0;
    int descriptors = count_descriptors();
    count_lines("/proc/self/status", "RssAnon:", &before_kib);
    stream_round(scenario_number);
    count_lines("/proc/self/status", "RssAnon:", &after_kib);
    REQUIRE(count_descriptors() == descriptors && count_tensor_mappings() == 0);
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) /* which hold freed memory back */
    REQUIRE(after_kib - before_kib < HEAP_SLACK_KIB);
#endif
}

static void holding_costs_no_descriptor(void)
{
    rankrun_bundle *held[HELD];
    for (int i = 0; i < HELD; i++) {
        send_number(i, rank, (rankrun_policy)(RANKRUN_COW + i % 3));
        held[i] = receive(rank);
    }
    for (int i = 0; i < HELD; i++) {
        REQUIRE(*numbers_of(held[i], "x") == i);
        rankrun_bundle_release(held[i]);
    }
}

/* One descriptor after another is freed, so the receive runs out at each of its steps. */
static void out_of_descriptors(void)
{
    if (rank == 0)
        send_number(42, 1, RANKRUN_SHARED);
    OK(rankrun_barrier(job));
    if (rank == 0)
        return;
    int fillers[HELD], count = 0, refusals = 0;
    while (count < HELD && (fillers[count] = open("/dev/null", O_RDONLY | O_CLOEXEC)) >= 0)
        count++;
    rankrun_bundle *bundle;
    for (rankrun_status status; (status = rankrun_recv(job, 0, FOREVER, &bundle)) != RANKRUN_OK; refusals++) {
        FAILS(status, RANKRUN_E_LIMIT, "ulimit -n");
        REQUIRE(count > 0 && close(fillers[--count]) == 0);
    }
    while (count > 0)
        close(fillers[--count]);
    REQUIRE(refusals > 1 && *numbers_of(bundle, "x") == 42);
    rankrun_bundle_release(bundle);
}

/* More descriptors are queued than may be in flight, before rank 0 asks for its model. */
static void model_behind_full_queues(void)
{
    for (int i = 0; rank > 0 && i < QUEUE_LENGTH; i++)
        send_number(1, 0, RANKRUN_COW);
    OK(rankrun_barrier(job));
    if (rank > 0)
        return;
    rankrun_bundle *bundle;
    OK(rankrun_model(job, &bundle));
    rankrun_bundle_release(bundle);
    for (int i = 0; i < QUEUE_LENGTH * (world_size - 1); i++)
        REQUIRE(receive_number(RANKRUN_ANY) == 1);
}

static void release_in_order(rankrun_bundle *bundle, bool child_first)
{
    int gate[2];
    char byte;
    REQUIRE(pipe(gate) == 0);
    pid_t child = fork();
    if (child == 0) {
        close(gate[1]);
        REQUIRE(child_first || read(gate[0], &byte, 1) == 0);
        REQUIRE(*numbers_of(bundle, "x") == 5);
        FAILS(rankrun_send(job, bundle, 0, RANKRUN_COW, 0), RANKRUN_E_INVALID, "forked child");
        rankrun_bundle_release(bundle);
        rankrun_finalize(job);
        _exit(EXIT_SUCCESS);
    }
    if (child_first) {
        await_success(child);
        REQUIRE(*numbers_of(bundle, "x") == 5);
    }
    rankrun_bundle_release(bundle);
    close(gate[0]);
    close(gate[1]);
    if (!child_first)
        await_success(child);
}

static void parent_and_child_release(void)
{
    for (int i = 0; i < 8; i++) {
        send_number(5, (rank + 1) % world_size, (rankrun_policy)(RANKRUN_COW + i / 2));
        release_in_order(receive(RANKRUN_ANY), i % 2);
    }
    REQUIRE(count_tensor_mappings() == 0);
}

static _Atomic bool forks_are_done;
static rankrun_bundle *inherited;

static void *fork_or_churn(void *number)
{
    for (long i = 0; *(long *)number > 0 && !forks_are_done; i++) {
        rankrun_bundle *made = make_numbers(i, i % 8 ? 1 : 1 << 19, RANKRUN_READONLY);
        OK(rankrun_send(job, made, rank, RANKRUN_READONLY, FOREVER));
        rankrun_bundle_release(made);
        rankrun_bundle_release(receive(rank));
    }
    for (long i = 0; *(long *)number == 0 && i < scenario_number; i++) {
        pid_t child = fork();
        if (child == 0) {
            REQUIRE(*numbers_of(inherited, "x") == 5 && rankrun_barrier(job) == RANKRUN_E_INVALID);
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) /* whose allocators a fork can leave locked */
            rankrun_bundle_release(inherited);
#endif
            _exit(EXIT_SUCCESS);
        }
        await_success(child);
    }
    forks_are_done = true;
    return NULL;
}

static void fork_while_threads_work(void)
{
    inherited = make_numbers(5, 1, RANKRUN_READONLY);
    run_threads(fork_or_churn);
    REQUIRE(*numbers_of(inherited, "x") == 5);
    rankrun_bundle_release(inherited);
}

/* Both ranks send more than a queue holds, so each needs a thread that receives meanwhile. */
static void *send_or_receive(void *number)
{
    for (long i = 0; i < scenario_number; i++) {
        if (*(long *)number == 0)
            send_number(i, 1 - rank, RANKRUN_CLONE);
        else if (*(long *)number == 1)
            REQUIRE(receive_number(1 - rank) == i);
        else
            OK(rankrun_barrier(job));
    }
    return NULL;
}

static void both_ways(void)
{
    run_threads(send_or_receive);
}

static void *receive_or_finalize(void *number)
{
    rankrun_bundle *none;
    if (*(long *)number > 0) {
        FAILS(rankrun_recv(job, rank, FOREVER, &none), RANKRUN_E_INVALID, "rankrun_finalize()");
    } else {
        REQUIRE(rankrun_recv(job, rank, 50, &none) == RANKRUN_E_TIMEOUT); /* by when the others most likely wait */
        rankrun_finalize(job);
    }
    return NULL;
}

static void finalize_while_waiting(void)
{
    run_threads(receive_or_finalize);
}

/* The last rank sends only once the others have queued more descriptors than may be in flight. */
static void wanted_sender_is_crowded_out(void)
{
    int last = world_size - 1;
    rankrun_bundle *bundle = make_numbers(1, 1, RANKRUN_COW);
    for (int i = 0; rank > 0 && rank < 8 && i < QUEUE_LENGTH; i++)
        OK(rankrun_send(job, bundle, 0, RANKRUN_COW, FOREVER));
    OK(rankrun_barrier(job));
    if (rank == last)
        OK(rankrun_send(job, bundle, 0, RANKRUN_COW, FOREVER));
    REQUIRE(rank > 0 || receive_number(last) == 1);
    rankrun_bundle_release(bundle);
}

int main(int argc, char **argv)
{
    static const scenario scenarios[] = {
        {"stream", stream},
        {"holding_costs_no_descriptor", holding_costs_no_descriptor},
        {"out_of_descriptors", out_of_descriptors},
        {"model_behind_full_queues", model_behind_full_queues},
        {"parent_and_child_release", parent_and_child_release},
        {"fork_while_threads_work", fork_while_threads_work},
        {"both_ways", both_ways},
        {"finalize_while_waiting", finalize_while_waiting},
        {"wanted_sender_is_crowded_out", wanted_sender_is_crowded_out},
        {NULL, NULL},
    };
    return scenario_main(argc, argv, scenarios);
}
