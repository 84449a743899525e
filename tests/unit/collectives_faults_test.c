/* Disagreements, bad arguments, departures and interruptions give errors, in small nodes and in large ones. */
#include <pthread.h>
#include <sys/mman.h>

#include "collectives_node.h"

#define TEST_BOTH_SIZES(name, body)                                                                                    \
    TEST_EACH(name, 2)                                                                                                 \
    {                                                                                                                  \
        run_ranks(_i == 0 ? 3 : 10, body);                                                                             \
    }

enum {
    LONG_COUNT = 200000
};

static float data[LONG_COUNT];

static rankrun_status sum_floats(size_t count)
{
    return allreduce(data, count, RANKRUN_F32, RANKRUN_SUM);
}

/* The call failed without touching the data, and the job goes on. */
static void require_refused(rankrun_status status, const char *part)
{
    require_fails(status, RANKRUN_E_INVALID, part);
    require(data[0] == (float)rank);
    require_ok(allreduce(data, 1, RANKRUN_F32, RANKRUN_MAX));
    require(data[0] == (float)(size - 1));
    data[0] = (float)rank;
}

static void disagree(void)
{
    bool odd = rank == 2;
    data[0] = (float)rank;
    require_refused(odd ? collectives_barrier(group) : sum_floats(4),
                    "disagree on the collective to call: rank 0 called allreduce(count 4, F32, sum), but rank 2 called "
                    "barrier");
    require_refused(sum_floats(odd ? LONG_COUNT : 1), "disagree on the count");
    require_refused(sum_floats(odd ? 0 : LONG_COUNT), "rank 2 called allreduce(count 0, F32, sum)");
    require_refused(allreduce(data, 4, odd ? RANKRUN_I32 : RANKRUN_F32, RANKRUN_SUM), "disagree on the dtype");
    require_refused(allreduce(data, 4, RANKRUN_F32, odd ? RANKRUN_MIN : RANKRUN_SUM), "disagree on the op");
    require_refused(broadcast(data, 4, rank), "disagree on the root");
    require_refused(broadcast(data, odd ? 4 : sizeof data, 1), "disagree on the size");
}

TEST_BOTH_SIZES(every_rank_is_told_who_disagreed_about_what, disagree)

static void pass_bad_arguments_in_one_rank(void)
{
    bool odd = rank == 1;
    data[0] = (float)rank;
    require_refused(allreduce(odd ? NULL : data, 4, RANKRUN_F32, RANKRUN_SUM),
                    odd ? "needs the address" : "rank 1 called allreduce(NULL, count 4");
    require_refused(allreduce((char *)data + odd, 4, RANKRUN_F32, RANKRUN_SUM),
                    odd ? "aligned to the size" : "rank 1 called allreduce(misaligned data");
    require_refused(allreduce(data, 4, odd ? RANKRUN_U8 : RANKRUN_F32, RANKRUN_SUM),
                    odd ? "cannot take U8" : "rank 1 called allreduce(count 4, U8");
    require_refused(allreduce(data, 4, RANKRUN_F32, odd ? (rankrun_op)-7 : RANKRUN_SUM),
                    odd ? "has no op -7" : "an unknown op");
    require_refused(broadcast(data, 4, odd ? -1 : 0), odd ? "root is -1" : "root -1");
}

TEST_BOTH_SIZES(one_ranks_bad_argument_fails_the_call_in_all, pass_bad_arguments_in_one_rank)

static void pass_bad_arguments_in_all(void)
{
    data[0] = (float)rank;
    require_refused(broadcast(data, 4, size), "the job's ranks are 0 to");
    require_refused(broadcast(data, SIZE_MAX, 0), "larger than any memory");
    require_refused(sum_floats(SIZE_MAX / 4 + 2), "larger than any memory");
    require_refused(allreduce(data, 0, (rankrun_dtype)99, RANKRUN_SUM), "an unknown dtype");
    require_ok(broadcast(NULL, 0, 0));
}

TEST_BOTH_SIZES(ranks_that_agree_on_a_bad_argument_all_fail, pass_bad_arguments_in_all)

/* The others exit as they fail, and rank 0 looks only when they all have. */
static void leave_one_after_another(void)
{
    require_ok(collectives_barrier(group));
    if (rank == size - 1)
        return;
    for (int peer = 1; rank == 0 && peer < size; peer++)
        wait_until_gone(peer);
    char *message = test_format("rank %d is gone: it has exited", size - 1);
    require_fails(sum_floats(LONG_COUNT), RANKRUN_E_PEER_GONE, message);
    require_fails(collectives_barrier(group), RANKRUN_E_PEER_GONE, message);
    require(atomic_load(&node.slots[rank].missed_peer) == (uint32_t)size);
}

TEST_BOTH_SIZES(the_rank_that_left_first_is_named, leave_one_after_another)

static void leave_after_missing_a_peer_elsewhere(void)
{
    if (rank == 2) {
        control_block_depart(&node, rank, SLOT_FINALIZED);
        wait_until_gone(0);
    } else if (rank == 1) {
        wait_until_gone(2);
        control_block_report_gone(&node, rank, 2);
    } else if (rank == 0) {
        wait_until_gone(1);
        require_fails(collectives_barrier(group), RANKRUN_E_PEER_GONE, "rank 2 is gone: it has called rankrun_final");
    } else {
        wait_until_gone(0);
    }
}

TEST_BOTH_SIZES(a_rank_that_left_because_of_another_is_not_named, leave_after_missing_a_peer_elsewhere)

static void wait_for_a_late_rank_and_a_gone_one(void)
{
    if (rank == 0)
        require_fails(collectives_barrier(group), RANKRUN_E_PEER_GONE, "rank 2 is gone");
    else if (rank != 2)
        wait_until_gone(0);
}

TEST_BOTH_SIZES(a_late_rank_does_not_delay_the_error_for_a_gone_one, wait_for_a_late_rank_and_a_gone_one)

static void reduce_and_leave_at_once(void)
{
    data[LONG_COUNT - 1] = 1;
    require_ok(sum_floats(LONG_COUNT));
    control_block_depart(&node, rank, SLOT_FINALIZED);
    require(data[LONG_COUNT - 1] == (float)size);
}

TEST_EACH(a_rank_that_did_its_part_may_leave, 20)
{
    run_ranks(_i % 2 ? 3 : 10, reduce_and_leave_at_once);
}

static void die(int signal_number)
{
    (void)signal_number;
    raise(SIGKILL);
}

static void die_half_way(void)
{
    char *bytes = mmap(NULL, sizeof data, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(bytes != MAP_FAILED);
    if (rank == 1) {
        signal(SIGSEGV, die);
        require(mprotect(bytes + (1 << 19), 4096, PROT_NONE) == 0);
    }
    require_fails(allreduce(bytes, LONG_COUNT, RANKRUN_F32, RANKRUN_SUM), RANKRUN_E_PEER_GONE, "rank 1 is gone");
}

TEST_BOTH_SIZES(a_death_in_the_middle_of_a_collective_fails_it, die_half_way)

static bool stop_now(void *context)
{
    (void)context;
    return true;
}

static void be_interrupted(void)
{
    if (rank == 0) {
        wait_set_interrupt(stop_now, NULL);
        require(sum_floats(LONG_COUNT) == RANKRUN_E_INTERRUPTED);
        require_fails(sum_floats(LONG_COUNT), RANKRUN_E_INVALID, "an earlier collective was interrupted");
        wait_until_gone(2);
        return;
    }
    if (rank == 2)
        wait_until_gone(1);
    require_fails(sum_floats(LONG_COUNT), RANKRUN_E_PEER_GONE, "rank 0 was interrupted");
    require_fails(collectives_barrier(group), RANKRUN_E_PEER_GONE, "rank 0 was interrupted");
}

TEST_BOTH_SIZES(an_interruption_ends_the_jobs_collectives_with_errors, be_interrupted)

static void *call_from_second_thread(void *context)
{
    require_fails(collectives_barrier(group), RANKRUN_E_INVALID, "one thread at a time");
    return context;
}

static int go_ahead[2];

/* It runs while the first thread sleeps in its barrier. */
static bool start_second_thread(void *context)
{
    pthread_t thread;
    require(pthread_create(&thread, NULL, call_from_second_thread, context) == 0 && pthread_join(thread, NULL) == 0);
    require(write(go_ahead[1], "", 1) == 1);
    return false;
}

static void call_from_two_threads(void)
{
    char byte;
    if (rank == 0)
        wait_set_interrupt(start_second_thread, NULL);
    else
        require(read(go_ahead[0], &byte, 1) == 1);
    require_ok(collectives_barrier(group));
    require_ok(sum_floats(4));
}

TEST(a_long_wait_sleeps_and_a_second_thread_is_refused_meanwhile)
{
    ck_assert_int_eq(pipe(go_ahead), 0);
    run_ranks(2, call_from_two_threads);
    close(go_ahead[0]);
    close(go_ahead[1]);
}

static bool finalise_now(void *context)
{
    (void)context;
    control_block_depart(&node, rank, SLOT_FINALIZED);
    collectives_close(group, &node);
    return false;
}

static void finalise_during_a_wait(void)
{
    if (rank == 0) {
        wait_set_interrupt(finalise_now, NULL);
        require_fails(collectives_barrier(group), RANKRUN_E_INVALID, "rankrun_finalize() was called during");
        require_fails(collectives_barrier(group), RANKRUN_E_INVALID, "another thread called rankrun_finalize()");
    } else {
        wait_until_gone(0);
    }
}

TEST_BOTH_SIZES(finalising_ends_the_ranks_own_wait, finalise_during_a_wait)
