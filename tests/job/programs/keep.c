/* Ranks that keep and restore. Every number of a state tells its step and its owner, and its size changes with the
 * step.
 */
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <time.h>

#include "scenario.h"

enum {
    COMMON = -1 /* in place of a rank */
};

static int64_t value_of(int64_t step, int owner)
{
    return step * 100 + owner;
}

static int64_t count_of(int64_t step, int owner)
{
    return (owner == COMMON ? 300000 : 20000) + step % 3 * 9001;
}

static rankrun_status keep(int64_t step)
{
    rankrun_bundle *common = make_numbers(rank == 0 ? value_of(step, COMMON) : 0, count_of(step, COMMON), RANKRUN_COW);
    rankrun_bundle *own = make_numbers(value_of(step, rank), count_of(step, rank), RANKRUN_COW);
    rankrun_status status = rankrun_keep(job, step, common, own);
    rankrun_bundle_release(common);
    rankrun_bundle_release(own);
    return status;
}

static void check_and_release(rankrun_bundle *part, int64_t step, int owner)
{
    const int64_t *numbers = numbers_of(part, "x");
    REQUIRE(rankrun_bundle_at(part, 0)->shape[0] == count_of(step, owner));
    for (int64_t i = 0; i < count_of(step, owner); i++)
        REQUIRE(numbers[i] == value_of(step, owner));
    rankrun_bundle_release(part);
}

/* Returns 0 if there is nothing. */
static int64_t restore(void)
{
    int64_t step;
    rankrun_bundle *common, *own;
    OK(rankrun_restore(job, &step, &common, &own));
    printf("rank %d restored %lld\n", rank, (long long)step);
    fflush(stdout);
    if (step == RANKRUN_NO_STEP) {
        REQUIRE(!common && !own);
        return 0;
    }
    check_and_release(common, step, COMMON);
    check_and_release(own, step, rank);
    return step;
}

/* Goes on to the step that the argument gives. */
static void play_train(void)
{
    for (int64_t step = restore() + 1; step <= scenario_number; step++)
        OK(keep(step));
}

static void play_train_and_wait(void)
{
    if (getenv("IGNORE_SIGTERM"))
        signal(SIGTERM, SIG_IGN);
    play_train();
    printf("rank %d is waiting\n", rank);
    fflush(stdout);
    for (;;)
        pause();
}

/* The last step that each rank has finished, in a file that outlives it. */
static volatile int64_t *map_record(void)
{
    int fd = open("finished", O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    REQUIRE(fd >= 0 && ftruncate(fd, 4096) == 0);
    void *record = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    REQUIRE(record != MAP_FAILED && close(fd) == 0);
    return record;
}

static void die_after_us(long delay_us)
{
    timer_t timer;
    REQUIRE(timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL},
                         &timer) == 0);
    REQUIRE(timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1000 * delay_us + 1}, NULL) == 0);
}

/* In each of that many attempts, one rank is killed at a seeded moment. It does little but keep. */
static void play_crash(void)
{
    volatile int64_t *finished = map_record();
    int64_t step = restore(), least_finished = INT64_MAX, highest = step;
    for (int i = 0; i < world_size; i++)
        least_finished = finished[i] < least_finished ? finished[i] : least_finished;
    OK(rankrun_allreduce(job, &highest, 1, RANKRUN_I64, RANKRUN_MAX));
    REQUIRE(step >= least_finished && step == highest);
    finished[rank] = step;
    OK(rankrun_barrier(job));
    unsigned seed = (unsigned)rankrun_restart_count(job) * 2654435761U;
    if (rankrun_restart_count(job) == scenario_number)
        return;
    if (rand_r(&seed) % world_size == rank)
        die_after_us(rand_r(&seed) % 20000);
    for (rankrun_status status; (status = keep(++step)) != RANKRUN_E_PEER_GONE; finished[rank] = step)
        OK(status);
    _exit(2);
}

static void play_restored_state_stays(void)
{
    int64_t step;
    rankrun_bundle *common, *own;
    OK(keep(1));
    OK(rankrun_restore(job, &step, &common, &own));
    REQUIRE(step == 1);
    rankrun_bundle *again;
    OK(rankrun_restore(job, &step, &again, NULL));
    numbers_of(again, "x")[0] = -1;
    rankrun_bundle_release(again);
    for (int64_t later = 2; later < 7; later++)
        OK(keep(later));
    check_and_release(common, 1, COMMON);
    check_and_release(own, 1, rank);
    REQUIRE(restore() == 6);
}

static void play_parts_come_and_go(void)
{
    int64_t step;
    rankrun_bundle *common, *own, *part = make_numbers(7, 1, RANKRUN_READONLY);
    OK(keep(1));
    OK(keep(2));
    OK(rankrun_keep(job, 3, NULL, rank == 1 ? part : NULL));
    OK(rankrun_restore(job, &step, &common, &own));
    REQUIRE(step == 3 && !common && (rank == 1 ? *numbers_of(own, "x") == 7 : !own));
    rankrun_bundle_release(own);
    rankrun_bundle_release(part);
    FAILS(rankrun_keep(job, -1, NULL, NULL), RANKRUN_E_INVALID, "cannot be negative");
    FAILS(rankrun_restore(job, NULL, NULL, NULL), RANKRUN_E_INVALID, "NULL");
}

static void play_buffers_are_reused(void)
{
    for (int64_t step = 1; step <= 30; step++)
        OK(keep(step));
    REQUIRE(count_lines("/proc/self/maps", "rankrun-state", NULL) == (rank == 0 ? 4 : 2));
}

static void play_disagree(void)
{
    OK(keep(1));
    if (rank == 0)
        OK(keep(2));
    OK(rankrun_barrier(job));
    FAILS(keep(3), RANKRUN_E_INVALID, "rank 0 keeps step 2, and rank 1 step 3");
    REQUIRE(restore() == 1);
}

static void play_peer_leaves(void)
{
    OK(keep(1));
    if (rank == 1)
        return;
    OK(keep(2));
    FAILS(keep(3), RANKRUN_E_PEER_GONE, "step 2 was never finished: rank 1 is gone");
    REQUIRE(restore() == 1);
}

/* Untouched zeros take no memory. */
static void play_too_large(void)
{
    OK(keep(1));
    int64_t size_bytes = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) * 16;
    rankrun_bundle *huge;
    OK(rankrun_bundle_create(&(rankrun_spec){"x", RANKRUN_U8, 1, &size_bytes, NULL, NULL}, 1, RANKRUN_SHARED,
                             RANKRUN_CPU, &huge));
    FAILS(rankrun_keep(job, 2, NULL, huge), RANKRUN_E_LIMIT, "more memory");
    OK(rankrun_barrier(job));
    REQUIRE(restore() == 1);
    OK(keep(2));

    /* Only one rank fails, and all go on. */
    REQUIRE(rankrun_keep(job, 3, huge, NULL) == (rank == 0 ? RANKRUN_E_LIMIT : RANKRUN_OK));
    OK(keep(4));
    REQUIRE(restore() == 4);
    rankrun_bundle_release(huge);
}

static void play_without_restore(void)
{
    OK(keep(scenario_number));
}

static void play_same_number(void)
{
    for (long i = 0; i < scenario_number; i++)
        OK(keep(1));
}

static void play_only_rank_0(void)
{
    if (rank == 0)
        OK(keep(1));
}

static void play_common_alone(void)
{
    int64_t step;
    rankrun_bundle *common, *own;
    FAILS(rankrun_restore(job, &step, &common, &own), RANKRUN_E_UNSUPPORTED, "\"own\" of step 5 was kept by 2 ranks");
    OK(rankrun_restore(job, &step, &common, NULL));
    check_and_release(common, 5, COMMON);
}

int main(int argc, char **argv)
{
    static const scenario scenarios[] = {
        {"train", play_train},
        {"train_and_wait", play_train_and_wait},
        {"crash", play_crash},
        {"restored_state_stays", play_restored_state_stays},
        {"parts_come_and_go", play_parts_come_and_go},
        {"buffers_are_reused", play_buffers_are_reused},
        {"disagree", play_disagree},
        {"peer_leaves", play_peer_leaves},
        {"too_large", play_too_large},
        {"without_restore", play_without_restore},
        {"same_number", play_same_number},
        {"only_rank_0", play_only_rank_0},
        {"common_alone", play_common_alone},
        {NULL, NULL},
    };
    return scenario_main(argc, argv, scenarios);
}
