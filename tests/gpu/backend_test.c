/* The GPU back end and its owner, between real processes: policies, uploads, lifetimes and failures. */
#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>

#include "base/io.h"
#include "base/scoped.h"
#include "base/size.h"
#include "cuda/toolkit/allocator.h"
#include "ipc/socket.h"
#include "probe.h"
#include "testbed.h"

#define SMALL_BYTES (192 * KIB)
#define PART_BYTES (64 * KIB)
#define LARGE_BYTES (16 * MIB) /* enough to stand out from what else moves on a real GPU */

static const rankrun_policy unshared[] = {RANKRUN_CLONE, RANKRUN_COW, RANKRUN_READONLY};
static segment given; /* children inherit it */

static void run_with_owner(int gpu_count, void (*body)(int argument), int argument)
{
    testbed_open(gpu_count);
    testbed_start_owner();
    testbed_run(body, argument);
    testbed_stop_owner();
}

static void require_vmm(void)
{
    for (int i = 0; i < gpus.count; i++)
        if (!gpus.gpus[i].has_vmm)
            test_skip("it needs the virtual memory API");
}

static void take_middle_part(int index)
{
    int ordinal = index / 3;
    rankrun_policy policy = unshared[index % 3];
    region part;
    assert_ok(cuda_backend.attach(&given, PART_BYTES, PART_BYTES, policy, &gpus.gpus[ordinal].device, &part));
    fd_close(&given.fd);
    testbed_assert_pattern(&part, PART_BYTES, 1);
    for (int other = 0; other < gpus.count; other++)
        ck_assert_int_eq(probe_has_context(other), other == ordinal);
    /* A refused write may spoil a real context, so it comes last. */
    ck_assert_int_eq(probe_try_write(ordinal, part.base, "scribble", 8), policy != RANKRUN_READONLY);
    cuda_backend.detach(&part);
}

/* On the stand-in, GPU 1 is a peer of GPU 0 and GPU 2 is not. Each child's write must be gone for the next. */
TEST_EACH(either_kind_of_source_is_taken_under_every_unshared_policy_on_any_gpu, 2)
{
    testbed_open(1);
    require_vmm();
    testbed_start_owner();
    given = testbed_publish(SMALL_BYTES, 1, _i == 0 ? RANKRUN_CLONE : RANKRUN_READONLY, 0);
    ck_assert_uint_eq(given.info.kind, _i == 0 ? SEGMENT_GPU_IPC : SEGMENT_GPU_VMM);
    ck_assert(!cuda_is_initialised());
    ck_assert(fcntl(given.fd, F_GETFD) & FD_CLOEXEC);
    for (int index = 0; index < 3 * (gpus.count < 3 ? gpus.count : 3); index++)
        testbed_run(take_middle_part, index);
    testbed_run(take_middle_part, 0);
    fd_close(&given.fd);
    testbed_stop_owner();
}

static void write_shared(int ordinal)
{
    region held = testbed_attach(&given, RANKRUN_SHARED, ordinal);
    testbed_assert_pattern(&held, 0, 2);
    probe_start_memset(ordinal, (char *)held.base + PART_BYTES, 'w', 8);
    cuda_backend.detach(&held);
}

static void read_shared(int ordinal)
{
    region part;
    char seen[9] = "";
    assert_ok(cuda_backend.attach(&given, PART_BYTES, PART_BYTES, RANKRUN_SHARED, &gpus.gpus[ordinal].device, &part));
    probe_read(ordinal, seen, part.base, 8);
    ck_assert_str_eq(seen, "wwwwwwww");
}

TEST_EACH(a_shared_write_that_was_running_at_release_is_seen_on_the_same_gpu_and_a_peer, 2)
{
    testbed_open(_i + 1);
    if (!(gpus.gpus[_i].peers & 1))
        test_skip("it needs peer access");
    testbed_start_owner();
    given = testbed_publish(SMALL_BYTES, 2, RANKRUN_SHARED, 0);
    testbed_run(write_shared, 0);
    testbed_run(read_shared, _i);
    fd_close(&given.fd);
    testbed_stop_owner();
}

static void share_without_peer_access(int is_hidden)
{
    if (is_hidden)
        setenv("CUDA_VISIBLE_DEVICES", "2", 1);
    segment live = testbed_publish(SMALL_BYTES, 0, RANKRUN_SHARED, 0);
    region held;
    assert_fails(cuda_backend.attach(&live, 0, SMALL_BYTES, RANKRUN_SHARED, &gpus.gpus[2].device, &held),
                 RANKRUN_E_UNSUPPORTED, "no peer access");
    ck_assert(!probe_has_pending_error());
}

TEST_EACH(sharing_without_peer_access_is_refused, 2)
{
    testbed_require_standin();
    run_with_owner(3, share_without_peer_access, _i);
}

static void see_only_the_second_gpu(int index)
{
    const uint8_t *uuid = gpus.gpus[1].device.bytes;
    setenv("CUDA_VISIBLE_DEVICES",
           getenv("STANDIN_DIR") ? "1" : test_format("GPU-%02x%02x%02x%02x", uuid[0], uuid[1], uuid[2], uuid[3]), 1);
    segment hidden = testbed_publish(SMALL_BYTES, 3, unshared[index], 0);
    int ordinal = -1;
    assert_ok(cuda_backend.locate(&gpus.gpus[1].device, &ordinal));
    ck_assert_int_eq(ordinal, 0);
    assert_fails(cuda_backend.locate(&gpus.gpus[0].device, &ordinal), RANKRUN_E_UNSUPPORTED, "CUDA_VISIBLE_DEVICES");
    region held = testbed_attach(&hidden, unshared[index], 1);
    testbed_assert_pattern(&held, 0, 3);
}

TEST_EACH(gpus_are_matched_by_uuid_and_a_hidden_one_can_be_copied_from, 3)
{
    run_with_owner(2, see_only_the_second_gpu, _i);
}

/* Pieces of every origin, with gaps, of which one is longer than the whole ring and one lies between two in a slot. */
static void fill_from_mixed_pieces(int way)
{
    const uint64_t long_bytes = 13 * MIB + 5, size_bytes = 14 * MIB;
    segment first = testbed_publish(SMALL_BYTES, 4, RANKRUN_CLONE, 0);
    region on_gpu = testbed_attach(&first, RANKRUN_CLONE, 0);
    uint8_t *expected = calloc(size_bytes, 1), *seen = malloc(size_bytes);
    ck_assert(expected && seen);
    memcpy(expected + 256, "host", 5);
    for (uint64_t i = 0; i < 1000; i++)
        expected[512 + i] = testbed_pattern(7 + i, 4);
    for (uint64_t i = 0; i < long_bytes; i++)
        expected[2048 + i] = testbed_pattern(i, 5);
    memcpy(expected + 13 * MIB + 4096, "other file", 11);
    scoped_fd long_fd = io_memfd_sealed("long", expected, size_bytes);
    scoped_fd other_fd = io_memfd_sealed("other", "another file", 13);
    piece pieces[] = {{256, 5, .memory = "host"},
                      {512, 1000, .memory = (char *)on_gpu.base + 7},
                      {2048, 0, .memory = "empty"},
                      {2048, long_bytes, .file_fd = long_fd, .file_offset_bytes = 2048},
                      {13 * MIB + 4096, 11, .file_fd = other_fd, .file_offset_bytes = 2}};
    contents source = {.size_bytes = size_bytes, .pieces = pieces, .piece_count = COUNT_OF(pieces)};

    region held;
    if (way == 0) {
        assert_ok(cuda_backend.allocate(&source, &gpus.gpus[0].device, &held));
    } else {
        rankrun_policy policy = way == 1 ? RANKRUN_SHARED : RANKRUN_READONLY;
        assert_ok(cuda_backend.publish(&source, policy, &gpus.gpus[0].device, &given));
        held = testbed_attach(&given, policy, 0);
    }
    assert_ok(cuda_backend.read(seen, held.base, size_bytes));
    ck_assert(memcmp(seen, expected, size_bytes) == 0);
    free(expected);
    free(seen);
}

TEST_EACH(new_memory_holds_its_pieces_with_zeros_between, 3)
{
    run_with_owner(1, fill_from_mixed_pieces, _i);
}

static void clone_and_drop_source(int unused)
{
    (void)unused;
    uint64_t free_bytes = testbed_settled_free_bytes(0);
    segment source = testbed_publish(LARGE_BYTES, 6, RANKRUN_CLONE, 0);
    int descriptors = testbed_count_descriptors();
    region held = testbed_attach(&source, RANKRUN_CLONE, 0);
    fd_close(&source.fd);
    if (getenv("STANDIN_DIR")) /* a real driver opens descriptors of its own */
        ck_assert_int_eq(testbed_count_descriptors(), descriptors - 1);
    ck_assert_uint_gt(testbed_settled_free_bytes(0), free_bytes - LARGE_BYTES * 3 / 2);
    testbed_assert_pattern(&held, 0, 6);
    cuda_backend.detach(&held);
    ck_assert_uint_gt(testbed_settled_free_bytes(0), free_bytes - LARGE_BYTES / 2);
}

TEST(a_clone_keeps_neither_its_source_nor_a_descriptor)
{
    testbed_require_idle();
    run_with_owner(1, clone_and_drop_source, 0);
}

static void keep_alive_in_flight_then_by_region(int policy)
{
    uint64_t free_bytes = testbed_settled_free_bytes(0);
    segment sent = testbed_publish(LARGE_BYTES, 7, (rankrun_policy)policy, 0);
    int ends[2];
    ck_assert(socket_pair(ends));
    ck_assert(socket_send(ends[0], "x", 1, &(fd_list){.fds = {sent.fd}, .count = 1}, 0));
    fd_close(&sent.fd);
    ck_assert_uint_lt(testbed_settled_free_bytes(0), free_bytes - LARGE_BYTES / 2);

    fd_list arrived;
    ck_assert_int_eq(socket_receive(ends[1], &(char){0}, 1, &arrived, 0), 1);
    region held = testbed_attach(&(segment){arrived.fds[0], sent.info}, (rankrun_policy)policy, 0);
    fd_list_close(&arrived);
    uint64_t held_bytes = free_bytes - testbed_settled_free_bytes(0);
    ck_assert(held_bytes > LARGE_BYTES / 2 && held_bytes < LARGE_BYTES * 3 / 2);
    testbed_assert_pattern(&held, 0, 7);
    cuda_backend.detach(&held);
    ck_assert_uint_gt(testbed_settled_free_bytes(0), free_bytes - LARGE_BYTES / 2);
}

TEST_EACH(memory_lives_while_it_is_in_flight_or_attached_and_no_longer, 2)
{
    testbed_require_idle();
    run_with_owner(1, keep_alive_in_flight_then_by_region, _i == 0 ? RANKRUN_SHARED : RANKRUN_READONLY);
}

static void release_during_capture(int policy)
{
    segment made = testbed_publish(SMALL_BYTES, 0, (rankrun_policy)policy, 0);
    region held = testbed_attach(&made, (rankrun_policy)policy, 0);
    fd_close(&made.fd);
    probe_begin_capture(0);
    cuda_backend.detach(&held);
    ck_assert(probe_end_capture());

    probe_begin_capture(0);
    probe_wait(0);
    ck_assert(!probe_end_capture());
}

TEST_EACH(a_release_leaves_a_graph_capture_unspoilt, 3)
{
    run_with_owner(1, release_during_capture, (int[]){RANKRUN_CLONE, RANKRUN_READONLY, RANKRUN_SHARED}[_i]);
}

static void die_holding(int unused)
{
    (void)unused;
    segment live = testbed_publish(SMALL_BYTES, 0, RANKRUN_SHARED, 0);
    testbed_attach(&live, RANKRUN_SHARED, 0);
    raise(SIGKILL);
}

TEST(a_killed_importer_gives_up_its_lease)
{
    testbed_open(1);
    testbed_start_owner();
    int status = 0;
    waitpid(testbed_spawn(die_holding, 0), &status, 0);
    ck_assert_int_eq(status, SIGKILL);
    testbed_stop_owner();
}

static void fork_a_worker(int unused)
{
    (void)unused;
    uint64_t free_bytes = testbed_settled_free_bytes(0);
    segment live = testbed_publish(LARGE_BYTES, 8, RANKRUN_SHARED, 0);
    region kept = testbed_attach(&live, RANKRUN_SHARED, 0), released = testbed_attach(&live, RANKRUN_SHARED, 0);
    fd_close(&live.fd);
    pid_t worker = fork();
    if (worker == 0) {
        assert_fails(cuda_backend.read(&(char){0}, kept.base, 1), RANKRUN_E_INVALID, "forked");
        cuda_backend.detach(&released);
        raise(SIGSTOP);
        _exit(EXIT_SUCCESS);
    }
    int status = 0;
    ck_assert(waitpid(worker, &status, WUNTRACED) == worker && WIFSTOPPED(status));
    testbed_assert_pattern(&released, 0, 8);
    cuda_backend.detach(&kept);
    cuda_backend.detach(&released);
    uint64_t after_bytes = testbed_settled_free_bytes(0);
    kill(worker, SIGCONT);
    testbed_join(worker);
    ck_assert_uint_gt(after_bytes, free_bytes - LARGE_BYTES / 2);
}

TEST(a_forked_child_neither_disturbs_nor_pins_what_it_inherited)
{
    testbed_require_idle();
    run_with_owner(1, fork_a_worker, 0);
}

static void work_alone(int unused)
{
    (void)unused;
    uint64_t free_bytes = testbed_settled_free_bytes(0);
    segment live = testbed_publish(LARGE_BYTES, 9, RANKRUN_SHARED, 0);
    region first = testbed_attach(&live, RANKRUN_SHARED, 0), second = testbed_attach(&live, RANKRUN_SHARED, 0);
    ck_assert_ptr_eq(first.base, second.base);
    fd_close(&live.fd);
    cuda_backend.detach(&first);
    testbed_assert_pattern(&second, 0, 9);
    cuda_backend.detach(&second);
    ck_assert_uint_gt(probe_free_bytes(0), free_bytes - LARGE_BYTES / 2);

    for (int index = 0; index < 9; index++) {
        segment source = testbed_publish(SMALL_BYTES, index, unshared[index / 3], 0);
        region held = testbed_attach(&source, unshared[index % 3], index % 2 * (gpus.count - 1));
        fd_close(&source.fd);
        testbed_assert_pattern(&held, 0, index);
        cuda_backend.detach(&held);
    }
}

TEST(with_no_owner_every_policy_works_within_the_process)
{
    testbed_require_idle();
    testbed_open(1);
    require_vmm();
    testbed_run(work_alone, 0);
}

static void ask_for_too_much(int unused)
{
    (void)unused;
    contents too_much = {.size_bytes = 2 * gpus.gpus[0].total_bytes};
    const device_id *device = &gpus.gpus[0].device;
    region held;
    assert_fails(cuda_backend.publish(&too_much, RANKRUN_SHARED, device, &given), RANKRUN_E_LIMIT, "GiB is needed");
    assert_fails(cuda_backend.publish(&too_much, RANKRUN_READONLY, device, &given), RANKRUN_E_LIMIT, "is free");
    assert_fails(cuda_backend.allocate(&too_much, device, &held), RANKRUN_E_LIMIT, "not enough memory on GPU 0");
    assert_fails(cuda_backend.identify(gpus.count, &(device_id){0}), RANKRUN_E_INVALID, "there is no GPU");
    ck_assert(!probe_has_pending_error());
    given = testbed_publish(SMALL_BYTES, 0, RANKRUN_SHARED, 0);
}

TEST(too_little_memory_and_a_bad_ordinal_are_reported_and_survived)
{
    run_with_owner(1, ask_for_too_much, 0);
}

TEST(a_file_that_ends_early_fails_the_upload)
{
    testbed_open(1);
    testbed_start_owner();
    scoped_fd file_fd = io_memfd("short", 5 * MIB);
    piece all = {.size_bytes = 6 * MIB, .file_fd = file_fd};
    contents source = {.size_bytes = 6 * MIB, .pieces = &all, .piece_count = 1};
    assert_fails(cuda_backend.publish(&source, RANKRUN_CLONE, &gpus.gpus[0].device, &given), RANKRUN_E_INVALID,
                 "cut short");
    testbed_stop_owner();
}

TEST(the_owner_refuses_an_unsound_request_and_serves_the_next)
{
    testbed_open(1);
    testbed_start_owner();
    const device_id *device = &gpus.gpus[0].device;
    segment made, refused;
    assert_ok(allocator_allocate(100, RANKRUN_SHARED, device, &made));
    assert_fails(allocator_allocate(0, RANKRUN_SHARED, device, &refused), RANKRUN_E_UNSUPPORTED, "one release");
    assert_fails(allocator_allocate(1, RANKRUN_CONFIGURED, device, &refused), RANKRUN_E_UNSUPPORTED, "one release");
    assert_fails(allocator_copy(&made, made.info.size_bytes, 1, RANKRUN_SHARED, device, &refused),
                 RANKRUN_E_UNSUPPORTED, "one release");
    piece outside = {.offset_bytes = 1, .size_bytes = 100, .file_fd = made.fd};
    assert_fails(allocator_upload(&(contents){.size_bytes = 100, .pieces = &outside, .piece_count = 1}, RANKRUN_SHARED,
                                  device, &refused),
                 RANKRUN_E_UNSUPPORTED, "one release");
    fd_close(&made.fd);
    assert_ok(allocator_allocate(100, RANKRUN_SHARED, device, &made));
    fd_close(&made.fd);
    testbed_stop_owner();
}

TEST(a_dead_owner_is_an_error_and_not_a_hang)
{
    testbed_open(1);
    testbed_start_owner();
    testbed_kill_owner();
    assert_fails(cuda_backend.publish(&(contents){.size_bytes = 1}, RANKRUN_SHARED, &gpus.gpus[0].device, &given),
                 RANKRUN_E_CUDA, "has ended");
    testbed_stop_owner();
}

TEST(readonly_is_refused_without_the_virtual_memory_api)
{
    testbed_require_standin();
    setenv("STANDIN_NO_VMM", "1", 1);
    testbed_open(1);
    ck_assert(!gpus.gpus[0].has_vmm);
    testbed_start_owner();
    assert_fails(cuda_backend.publish(&(contents){.size_bytes = 1}, RANKRUN_READONLY, &gpus.gpus[0].device, &given),
                 RANKRUN_E_UNSUPPORTED, "use clone or shared");
    testbed_stop_owner();
}

static void initialise_behind_rankruns_back(int unused)
{
    (void)unused;
    ck_assert(!cuda_is_initialised());
    probe_start();
    ck_assert(cuda_is_initialised());
}

TEST(listing_gpus_does_not_initialise_cuda_and_a_programs_own_call_does)
{
    testbed_open(1);
    ck_assert(gpus.gpus[0].free_bytes > 0 && gpus.gpus[0].free_bytes <= gpus.gpus[0].total_bytes);
    ck_assert_ptr_null(strpbrk(gpus.gpus[0].pci_address, "ABCDEF"));
    testbed_run(initialise_behind_rankruns_back, 0);
}
