/* Runs the scenario that its argument names, on one node or several. Each rank prints what its calls returned. */
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "../../unit/reduce_reference.h"

enum {
    LONG_COUNT = 50001
};

static rankrun_job *job;
static int own_rank, world_size;
static uint64_t data[LONG_COUNT], expected[LONG_COUNT];

static void report(const char *what, rankrun_status status)
{
    printf("rank %d: %s: %d %s\n", own_rank, what, status, status == RANKRUN_OK ? "ok" : rankrun_last_error());
    fflush(stdout);
}

static void require(bool holds, const char *what, size_t count)
{
    if (holds)
        return;
    fprintf(stderr, "rank %d: %s of %zu is wrong (last error: %s)\n", own_rank, what, count, rankrun_last_error());
    exit(EXIT_FAILURE);
}

static rankrun_status sum_integers(size_t count)
{
    return rankrun_allreduce(job, data, count, RANKRUN_I64, RANKRUN_SUM);
}

/* The reference knows nothing of nodes. */
static void check_results(void)
{
    const size_t counts[] = {0, 1, 7, 3000, LONG_COUNT};
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
        for (int kind = 0; kind < DTYPE_COUNT * OP_COUNT; kind++) {
            rankrun_dtype dtype = all_dtypes[kind / OP_COUNT];
            rankrun_op op = all_ops[kind % OP_COUNT];
            sample_fill(data, counts[i], dtype, own_rank);
            require(rankrun_allreduce(job, data, counts[i], dtype, op) == RANKRUN_OK, "allreduce", counts[i]);
            require(sample_is_reduced(data, counts[i], dtype, op, world_size), rankrun_dtype_name(dtype), counts[i]);
        }
        for (int root = 0; root < world_size; root++) {
            sample_fill(data, counts[i], RANKRUN_I64, own_rank);
            sample_fill(expected, counts[i], RANKRUN_I64, root);
            require(rankrun_broadcast(job, data, 7 * counts[i], root) == RANKRUN_OK, "broadcast", counts[i]);
            require(memcmp(data, expected, 7 * counts[i]) == 0, "the root's data", counts[i]);
        }
    }
    report("results", rankrun_barrier(job));
}

static void check_process_is_unchanged(void)
{
    struct sigaction segv, hup;
    require(sigaction(SIGSEGV, NULL, &segv) == 0 && sigaction(SIGHUP, NULL, &hup) == 0, "sigaction", 0);
    require(rankrun_barrier(job) == RANKRUN_OK, "barrier", 0);
    require(signal(SIGSEGV, SIG_DFL) == segv.sa_handler && signal(SIGHUP, SIG_DFL) == hup.sa_handler, "a handler", 0);
    require(!getenv("OMPI_COMM_WORLD_RANK") && !getenv("PMI_RANK"), "the environment", 0);
}

static void disagree(void)
{
    report("count", sum_integers(own_rank == world_size - 1 ? 5 : LONG_COUNT));
    report("root", rankrun_broadcast(job, data, 8, own_rank == 1 ? -1 : 0));
    report("afterwards", sum_integers(LONG_COUNT));
}

static rankrun_bundle *make_shared(void)
{
    int64_t count = (int64_t)LONG_COUNT * 2;
    rankrun_bundle *bundle = NULL;
    rankrun_spec specs[] = {{"a", RANKRUN_I64, 1, &count, NULL, NULL}, {"b", RANKRUN_I64, 1, &count, NULL, NULL}};
    require(rankrun_bundle_create(specs, 2, RANKRUN_SHARED, RANKRUN_CPU, &bundle) == RANKRUN_OK, "a bundle", 0);
    return bundle;
}

static void check_sum_of_ones(int64_t *numbers, const char *what)
{
    *numbers = 1;
    require(rankrun_allreduce(job, numbers, LONG_COUNT, RANKRUN_I64, RANKRUN_SUM) == RANKRUN_OK, what, LONG_COUNT);
    require(*numbers == world_size, what, LONG_COUNT);
    require(rankrun_barrier(job) == RANKRUN_OK, "barrier", 0);
}

/* Every rank has a shared bundle of its own, but for the last: it has that of the rank before it. */
static void use_shared_memory(void)
{
    size_t is_last = own_rank == world_size - 1;
    rankrun_bundle *bundle = is_last ? NULL : make_shared();
    if (own_rank == world_size - 2)
        require(rankrun_send(job, bundle, own_rank + 1, RANKRUN_SHARED, -1) == RANKRUN_OK, "send", 0);
    if (is_last)
        require(rankrun_recv(job, own_rank - 1, -1, &bundle) == RANKRUN_OK, "recv", 0);
    int64_t *numbers = rankrun_bundle_find(bundle, "b")->data;

    check_sum_of_ones(numbers + is_last * LONG_COUNT, "a sum of adjacent parts");
    check_sum_of_ones(is_last ? (int64_t *)data : numbers, "a sum with one holder");
    report("sum", rankrun_allreduce(job, numbers, 1, RANKRUN_I64, RANKRUN_SUM));
    report("avg", rankrun_allreduce(job, numbers, LONG_COUNT, RANKRUN_I64, RANKRUN_AVG));
    report("shifted max", rankrun_allreduce(job, numbers + is_last * 3, 4, RANKRUN_I64, RANKRUN_MAX));
    report("shifted broadcast", rankrun_broadcast(job, numbers + is_last, 9, 0));
    require(*numbers == world_size && numbers[3] == 0, "the data of a refused call", 0);
    require(rankrun_barrier(job) == RANKRUN_OK, "barrier", 0);

    if (own_rank == 0)
        numbers[0] = numbers[1] = 99;
    require(rankrun_allreduce(job, numbers, 1, RANKRUN_I64, RANKRUN_MAX) == RANKRUN_OK && *numbers == 99, "max", 1);
    require(rankrun_broadcast(job, numbers + 1, 8, 0) == RANKRUN_OK && numbers[1] == 99, "broadcast", 8);
    rankrun_bundle_release(bundle);
    report("afterwards", sum_integers(LONG_COUNT));
}

/* The leaver ends in the way that the scenario names, after one barrier. */
static void leave(const char *how, int leaver)
{
    require(rankrun_barrier(job) == RANKRUN_OK, "barrier", 0);
    if (own_rank != leaver) {
        report("allreduce", sum_integers(LONG_COUNT));
        report("barrier", rankrun_barrier(job));
        return;
    }
    bool fails = strcmp(how, "fail") == 0;
    if (fails)
        report("failing", RANKRUN_OK);
    if (strcmp(how, "exit") != 0)
        rankrun_finalize(job);
    exit(fails ? EXIT_FAILURE : EXIT_SUCCESS);
}

int main(int argc, char **argv)
{
    if (argc < 2 || rankrun_init(&job) != RANKRUN_OK) {
        fprintf(stderr, "usage: %s results | disagree | shared | barrier | nothing | {exit,finalize,fail} RANK\n%s\n",
                argv[0], rankrun_last_error());
        return EXIT_FAILURE;
    }
    own_rank = rankrun_rank(job);
    world_size = rankrun_world_size(job);
    if (argc > 2) {
        leave(argv[1], (int)strtol(argv[2], NULL, 10));
        /* Nobody else gets as far as MPI_Finalize(), so a failing rank that waited there would never end. */
        while (strcmp(argv[1], "fail") == 0)
            pause();
    } else if (strcmp(argv[1], "results") == 0) {
        check_process_is_unchanged();
        check_results();
    } else if (strcmp(argv[1], "disagree") == 0) {
        disagree();
    } else if (strcmp(argv[1], "shared") == 0) {
        use_shared_memory();
    } else if (strcmp(argv[1], "nothing") != 0) {
        report("barrier", rankrun_barrier(job));
    }
    rankrun_finalize(job);
    return EXIT_SUCCESS;
}
