/* Collectives within a node give the right bits, by every algorithm and at the sizes where one gives way to another. */
#include <sys/mman.h>

#include "reduce_reference.h"

#include "base/size.h"
#include "collectives_node.h"

static const int rank_counts[] = {2, 3, 4, 8, 9, 13};
static const size_t sizes_bytes[] = {0, 8, 32, 40, 2056, 4096, 4104, 16384, 16392, 131072, 131080, 400008};
static uint64_t data[50002];

static void reduce_and_check(size_t count, rankrun_dtype dtype, rankrun_op op)
{
    sample_fill(data, count + 1, dtype, rank);
    uint64_t after = element_get(data, dtype, count);
    require_ok(allreduce(data, count, dtype, op));
    require(sample_is_reduced(data, count, dtype, op, size));
    require(element_get(data, dtype, count) == after);
}

static void reduce_every_size(void)
{
    for (size_t i = 0; i < COUNT_OF(sizes_bytes); i++) {
        for (size_t kind = 0; kind < DTYPE_COUNT; kind++) {
            rankrun_dtype dtype = all_dtypes[kind];
            reduce_and_check(sizes_bytes[i] / element_bytes_of(dtype), dtype, all_ops[(i + kind) % OP_COUNT]);
        }
    }
}

TEST_EACH(allreduce_gives_every_rank_the_reference_bits, COUNT_OF(rank_counts))
{
    run_ranks(rank_counts[_i], reduce_every_size);
}

static void broadcast_and_check(size_t size_bytes, int root)
{
    static uint64_t expected[COUNT_OF(data)];
    sample_fill(data, size_bytes / 8 + 1, RANKRUN_I64, rank);
    sample_fill(expected, size_bytes / 8 + 1, RANKRUN_I64, root);
    char after = ((char *)data)[size_bytes];
    require_ok(broadcast(data, size_bytes, root));
    require(memcmp(data, expected, size_bytes) == 0 && ((char *)data)[size_bytes] == after);
}

static void broadcast_every_size(void)
{
    for (size_t i = 0; i < 2 * COUNT_OF(sizes_bytes); i++)
        broadcast_and_check(sizes_bytes[i / 2] + i % 2, (int)i % size);
}

TEST_EACH(broadcast_copies_the_roots_bytes, COUNT_OF(rank_counts))
{
    run_ranks(rank_counts[_i], broadcast_every_size);
}

static void broadcast_from_read_only_memory(void)
{
    char *bytes = mmap(NULL, MIB, rank == 1 ? PROT_READ : PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(bytes != MAP_FAILED);
    require_ok(broadcast(bytes, MIB, 1));
}

TEST(broadcast_does_not_write_to_the_roots_data)
{
    run_ranks(2, broadcast_from_read_only_memory);
}

static _Atomic int *arrivals;

static void count_through_barriers(void)
{
    for (int round = 1; round <= 500; round++) {
        ++*arrivals;
        require_ok(collectives_barrier(group));
        require(*arrivals >= round * size && *arrivals < (round + 1) * size);
    }
}

TEST_EACH(nobody_passes_a_barrier_until_all_have_reached_it, COUNT_OF(rank_counts))
{
    arrivals = mmap(NULL, sizeof *arrivals, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    ck_assert(arrivals != MAP_FAILED);
    run_ranks(rank_counts[_i], count_through_barriers);
}

/* Each call's values are new, and cheap to check, so a fast rank gets as far ahead as the rounds allow. */
static void mix_calls(void)
{
    uint64_t seed = 1;
    for (uint64_t call = 0; call < 1000; call++) {
        size_t count = 1 + test_random(&seed) % ((uint64_t)1 << test_random(&seed) % 16);
        int root = (int)(test_random(&seed) % (uint64_t)size);
        bool reduces = test_random(&seed) % 2;
        data[0] = data[count / 2] = data[count - 1] = call + (uint64_t)rank;
        require_ok(reduces ? allreduce(data, count, RANKRUN_I64, RANKRUN_SUM)
                           : broadcast(data, count * sizeof *data, root));
        uint64_t ranks = (uint64_t)size;
        uint64_t expected = reduces ? call * ranks + ranks * (ranks - 1) / 2 : call + (uint64_t)root;
        require(data[0] == expected && data[count / 2] == expected && data[count - 1] == expected);
    }
}

TEST_EACH(calls_in_quick_succession_do_not_mix_their_data, 3)
{
    run_ranks((int[]){2, 4, 9}[_i], mix_calls);
}

static void keep_own_data(void)
{
    float value = 1.5F;
    require_ok(collectives_barrier(group));
    require_ok(broadcast(&value, sizeof value, 0));
    require_ok(allreduce(&value, 1, RANKRUN_F32, RANKRUN_AVG));
    require(value == 1.5F);
    require_fails(broadcast(&value, sizeof value, 1), RANKRUN_E_INVALID, "ranks are 0 to 0");
}

TEST(a_job_of_one_rank_keeps_its_data_and_still_checks_arguments)
{
    run_ranks(1, keep_own_data);
}

static void sum_ranks(void)
{
    const size_t counts[] = {1, 5000};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        for (size_t at = 0; at < counts[i]; at++)
            data[at] = at + (uint64_t)rank;
        require_ok(allreduce(data, counts[i], RANKRUN_I64, RANKRUN_SUM));
        for (size_t at = 0; at < counts[i]; at++)
            require(data[at] == at * (size_t)size + (size_t)(size * (size - 1) / 2));
    }
}

TEST(hundreds_of_ranks_reduce)
{
    run_ranks(640, sum_ranks);
}

TEST(the_area_grows_no_faster_than_the_ranks)
{
    ck_assert_uint_lt(collectives_area_bytes(8), 3 * MIB);
    ck_assert_uint_lt(collectives_area_bytes(NODE_MAX_RANKS), NODE_MAX_RANKS * (33 * KIB));
}
