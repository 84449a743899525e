/* Times barrier, allreduce and broadcast, and checks their results. It builds against librankrun or, with
 * -DBENCH_MPI, against MPI. The arguments are sizes in bytes. Rank 0 prints "OPERATION BYTES MICROSECONDS" lines, each
 * the median over several batches of the slowest rank's time for one call.
 *
 * With the one argument "cpu", under the fork start method, it prints instead the CPU time that all ranks together
 * spend on one barrier, for rankrun's and for a pthread barrier. */
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

static int own_rank, world_size;

static void require(bool holds, const char *what)
{
    if (!holds) {
        fprintf(stderr, "rank %d: %s failed\n", own_rank, what);
        exit(EXIT_FAILURE);
    }
}

#ifdef BENCH_MPI
#include <mpi.h>

static bool join(void)
{
    return MPI_Init(NULL, NULL) == MPI_SUCCESS && MPI_Comm_rank(MPI_COMM_WORLD, &own_rank) == MPI_SUCCESS &&
           MPI_Comm_size(MPI_COMM_WORLD, &world_size) == MPI_SUCCESS;
}

static void leave(void)
{
    MPI_Finalize();
}

static bool barrier(void)
{
    return MPI_Barrier(MPI_COMM_WORLD) == MPI_SUCCESS;
}

static bool reduce(float *data, size_t count, bool to_max)
{
    return MPI_Allreduce(MPI_IN_PLACE, data, (int)count, MPI_FLOAT, to_max ? MPI_MAX : MPI_SUM, MPI_COMM_WORLD) ==
           MPI_SUCCESS;
}

static bool broadcast(float *data, size_t count, int root)
{
    return MPI_Bcast(data, (int)count, MPI_FLOAT, root, MPI_COMM_WORLD) == MPI_SUCCESS;
}

#else
#include <rankrun.h>

static rankrun_job *job;

static bool succeeded(rankrun_status status)
{
    if (status != RANKRUN_OK)
        fprintf(stderr, "%s\n", rankrun_last_error());
    return status == RANKRUN_OK;
}

static bool join(void)
{
    bool joined = succeeded(rankrun_init(&job));
    own_rank = rankrun_rank(job);
    world_size = rankrun_world_size(job);
    return joined;
}

static void leave(void)
{
    rankrun_finalize(job);
}

static bool barrier(void)
{
    return succeeded(rankrun_barrier(job));
}

static bool reduce(float *data, size_t count, bool to_max)
{
    return succeeded(rankrun_allreduce(job, data, count, RANKRUN_F32, to_max ? RANKRUN_MAX : RANKRUN_SUM));
}

static bool broadcast(float *data, size_t count, int root)
{
    return succeeded(rankrun_broadcast(job, data, count * sizeof *data, root));
}

#endif

typedef enum {
    BARRIER,
    ALLREDUCE,
    BROADCAST
} operation;

enum {
    BATCH_COUNT = 7,
    BATCH_US = 20000,
    CPU_BATCH_CALLS = 300
};

/* The root moves on with each call, so that a root that does not wait cannot run ahead of the others. */
static void run(operation what, float *data, size_t count, int call)
{
    bool done = what == BARRIER     ? barrier()
                : what == ALLREDUCE ? reduce(data, count, false)
                                    : broadcast(data, count, call % world_size);
    require(done, "a collective");
}

static void check(operation what, float *data, size_t count)
{
    for (size_t i = 0; i < count; i++)
        data[i] = (float)(i % 251 + (size_t)own_rank);
    run(what, data, count, 0);
    size_t ranks = what == ALLREDUCE ? (size_t)world_size : 1, sum_of_ranks = ranks * (ranks - 1) / 2;
    for (size_t i = 0; i < count; i++)
        require(data[i] == (float)(i % 251 * ranks + sum_of_ranks), "the check of a result");
}

static double now_us(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static float time_batch_us(operation what, float *data, size_t count, int calls)
{
    require(barrier(), "a barrier");
    double start_us = now_us(CLOCK_MONOTONIC);
    for (int call = 0; call < calls; call++)
        run(what, data, count, call);
    float slowest_us = (float)(now_us(CLOCK_MONOTONIC) - start_us);
    require(reduce(&slowest_us, 1, true), "an allreduce");
    return slowest_us;
}

static int compare_floats(const void *a, const void *b)
{
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static void measure(operation what, size_t size_bytes)
{
    size_t count = size_bytes / sizeof(float);
    float *data = calloc(count + 1, sizeof *data), times_us[BATCH_COUNT];
    require(data != NULL, "an allocation");
    check(what, data, count);
    memset(data, 0, count * sizeof *data); /* sums of zeros stay finite */
    int calls = 1;
    while (time_batch_us(what, data, count, calls) < BATCH_US)
        calls *= 2;
    for (int batch = 0; batch < BATCH_COUNT; batch++)
        times_us[batch] = time_batch_us(what, data, count, calls) / (float)calls;
    check(what, data, count);
    free(data);

    qsort(times_us, BATCH_COUNT, sizeof *times_us, compare_floats);
    const char *const names[] = {"barrier", "allreduce", "broadcast"};
    if (own_rank == 0)
        printf("%s %zu %.3f\n", names[what], count * sizeof(float), times_us[BATCH_COUNT / 2]);
}

/* The two kinds take turns, so that they meet the same load. */
static void measure_barrier_cpu(void)
{
    pthread_barrier_t *plain = mmap(NULL, sizeof *plain, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(plain != MAP_FAILED && join(), "joining the job");
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    require(own_rank != 0 || pthread_barrier_init(plain, &shared, (unsigned)world_size) == 0, "a pthread barrier");

    float cpu_us[2] = {0};
    for (int batch = 0; batch < 2 * BATCH_COUNT; batch++) {
        require(barrier(), "a barrier");
        double start_us = now_us(CLOCK_PROCESS_CPUTIME_ID);
        for (int call = 0; call < CPU_BATCH_CALLS; call++)
            require(batch % 2 ? pthread_barrier_wait(plain) <= 0 : barrier(), "a barrier");
        cpu_us[batch % 2] += (float)(now_us(CLOCK_PROCESS_CPUTIME_ID) - start_us) / (BATCH_COUNT * CPU_BATCH_CALLS);
    }
    require(reduce(cpu_us, 2, false), "an allreduce");
    if (own_rank == 0)
        printf("rankrun %.3f\npthread %.3f\n", cpu_us[0], cpu_us[1]);
    leave();
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "cpu") == 0) {
        measure_barrier_cpu();
        return EXIT_SUCCESS;
    }
    const size_t default_sizes_bytes[] = {8, 4 << 10, 1 << 20, 64 << 20};
    int size_count = argc > 1 ? argc - 1 : (int)(sizeof default_sizes_bytes / sizeof *default_sizes_bytes);
    require(join(), "joining the job");
    measure(BARRIER, 0);
    for (operation what = ALLREDUCE; what <= BROADCAST; what++) {
        for (int i = 0; i < size_count; i++)
            measure(what, argc > 1 ? strtoull(argv[i + 1], NULL, 10) : default_sizes_bytes[i]);
    }
    leave();
    return EXIT_SUCCESS;
}
