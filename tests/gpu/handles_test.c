/* The cache of open IPC handles. Each test is for a way in which such a cache has gone wrong elsewhere. */
#include <pthread.h>

#include "base/scoped.h"
#include "base/size.h"
#include "probe.h"
#include "testbed.h"

#define PART_BYTES (64 * KIB)

/* Defines a test whose body runs in a client of a fresh owner. The owner's clean end shows that no lease was left. */
#define CLIENT_TEST(name, gpu_count)                                                                                   \
    static void name##_body(int unused);                                                                               \
    TEST(name)                                                                                                         \
    {                                                                                                                  \
        testbed_open(gpu_count);                                                                                       \
        testbed_start_owner();                                                                                         \
        testbed_run(name##_body, 0);                                                                                   \
        testbed_stop_owner();                                                                                          \
    }                                                                                                                  \
    static void name##_body(__attribute__((unused)) int unused)

static region attach_part(const segment *from, uint64_t offset_bytes, uint64_t size_bytes)
{
    region part;
    assert_ok(cuda_backend.attach(from, offset_bytes, size_bytes, RANKRUN_SHARED, &from->info.device, &part));
    return part;
}

CLIENT_TEST(parts_at_different_offsets_of_one_allocation_keep_their_own_place_and_size, 1)
{
    segment live = testbed_publish(4 * PART_BYTES, 1, RANKRUN_SHARED, 0);
    region late = attach_part(&live, 3 * PART_BYTES, 10), early = attach_part(&live, PART_BYTES, 2 * PART_BYTES);
    ck_assert_ptr_eq((char *)early.base + 2 * PART_BYTES, late.base);
    ck_assert_uint_eq(early.size_bytes, 2 * PART_BYTES);
    testbed_assert_pattern(&late, 3 * PART_BYTES, 1);
    testbed_assert_pattern(&early, PART_BYTES, 1);
}

CLIENT_TEST(an_allocation_received_twice_is_opened_once_and_outlives_the_first_release, 1)
{
    segment live = testbed_publish(PART_BYTES, 2, RANKRUN_SHARED, 0);
    region first = testbed_attach(&live, RANKRUN_SHARED, 0);
    int descriptors = testbed_count_descriptors();
    region second = testbed_attach(&live, RANKRUN_SHARED, 0);
    ck_assert_ptr_eq(first.base, second.base);
    ck_assert_int_eq(testbed_count_descriptors(), descriptors);
    fd_close(&live.fd);
    cuda_backend.detach(&first);
    testbed_settled_free_bytes(0);
    testbed_assert_pattern(&second, 0, 2);
}

static void reuse_entries(int unused)
{
    (void)unused;
    uint64_t free_bytes = 0;
    int descriptors = 0;
    for (int round = 0; round < 12; round++) {
        uint64_t size_bytes = round % 2 ? 3 * MIB : 100;
        segment live = testbed_publish(size_bytes, round, RANKRUN_SHARED, 0);
        region held = testbed_attach(&live, RANKRUN_SHARED, 0);
        ck_assert_uint_eq(held.size_bytes, size_bytes);
        testbed_assert_pattern(&held, 0, round);
        cuda_backend.detach(&held);
        fd_close(&live.fd);
        if (round == 1) {
            free_bytes = testbed_settled_free_bytes(0);
            descriptors = testbed_count_descriptors();
        }
    }
    ck_assert_int_eq(testbed_count_descriptors(), descriptors);
    ck_assert_uint_gt(testbed_settled_free_bytes(0), free_bytes - 8 * MIB);
}

TEST(entries_go_with_their_last_user_and_a_later_allocation_gets_its_own_size)
{
    testbed_require_idle();
    testbed_open(1);
    testbed_start_owner();
    testbed_run(reuse_entries, 0);
    testbed_stop_owner();
}

CLIENT_TEST(a_handle_is_closed_on_its_own_device_and_the_current_one_is_left_alone, 2)
{
    segment live = testbed_publish(PART_BYTES, 3, RANKRUN_SHARED, 0);
    probe_start();
    probe_set_device(1);
    region held = testbed_attach(&live, RANKRUN_SHARED, 0);
    ck_assert_int_eq(probe_current_device(), 1);
    testbed_assert_pattern(&held, 0, 3);
    cuda_backend.detach(&held);
    ck_assert_int_eq(probe_current_device(), 1);
    ck_assert(!probe_has_pending_error());
}

CLIENT_TEST(an_empty_part_opens_nothing, 1)
{
    segment live = testbed_publish(PART_BYTES, 4, RANKRUN_SHARED, 0);
    region empty = attach_part(&live, PART_BYTES, 0);
    ck_assert_ptr_null(empty.base);
    assert_ok(cuda_backend.read(NULL, empty.base, 0));
    cuda_backend.detach(&empty);
    ck_assert(!cuda_is_initialised());
}

CLIENT_TEST(many_small_allocations_on_several_devices_stay_apart, 2)
{
    region held[24];
    for (int i = 0; i < (int)COUNT_OF(held); i++) {
        segment live = testbed_publish(4 + (unsigned)i, i, RANKRUN_SHARED, i % gpus.count);
        held[i] = testbed_attach(&live, RANKRUN_SHARED, i % gpus.count);
        fd_close(&live.fd);
    }
    for (int step = 0; step < (int)COUNT_OF(held); step++) {
        int i = step * 7 % (int)COUNT_OF(held);
        testbed_assert_pattern(&held[i], 0, i);
        cuda_backend.detach(&held[i]);
    }
}

/* Returns the segment if every round worked. Assertions are not made for threads. */
static void *open_and_close_repeatedly(void *live_address)
{
    const segment *live = live_address;
    for (int round = 0; round < 50; round++) {
        region held;
        uint8_t first = 0;
        if (cuda_backend.attach(live, 0, PART_BYTES, RANKRUN_SHARED, &live->info.device, &held) != RANKRUN_OK ||
            cuda_backend.read(&first, held.base, 1) != RANKRUN_OK || first != testbed_pattern(0, 5))
            return NULL;
        cuda_backend.detach(&held);
    }
    return live_address;
}

CLIENT_TEST(threads_may_open_and_close_one_handle_at_once, 1)
{
    segment live = testbed_publish(PART_BYTES, 5, RANKRUN_SHARED, 0);
    pthread_t threads[4];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, open_and_close_repeatedly, &live), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        void *outcome = NULL;
        pthread_join(threads[i], &outcome);
        ck_assert_ptr_eq(outcome, &live);
    }
}
