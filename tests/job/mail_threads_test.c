/* Sending and receiving with few descriptors, several threads and forks. ThreadSanitizer runs these too. */
#include <sys/resource.h>

#include "support/models.h"
#include "support/process.h"

#define STRAIN BIN_DIR "/rank_mail_strain"

/* Root is exempt from the kernel's cap on descriptors in flight. */
static void as_user_with_64_descriptors(void)
{
    process_drop_root();
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64});
}

static void expect_success_with_64_descriptors(const char *const *argv)
{
    process_require_unprivileged();
    process job = process_run_prepared(argv, as_user_with_64_descriptors);
    assert_status(job, 0);
}

TEST_ONCE(descriptors_never_run_out_in_a_long_stream)
{
    expect_success_with_64_descriptors(JOB("-n", "4", STRAIN, "stream", test_format("%ld", test_size(10000, 1000000))));
}

TEST_ONCE(holding_received_bundles_holds_no_descriptor)
{
    expect_success_with_64_descriptors(JOB(STRAIN, "holding_costs_no_descriptor"));
}

TEST(a_receiver_out_of_descriptors_gets_the_bundle_when_it_tries_again)
{
    expect_success_with_64_descriptors(JOB("-n", "2", STRAIN, "out_of_descriptors"));
}

TEST(full_queues_do_not_keep_a_rank_from_its_model)
{
    WRITE_MODEL("model.safetensors", {"w", .shape = {4}});
    expect_success_with_64_descriptors(
        JOB("-n", "5", "--model", "model.safetensors", STRAIN, "model_behind_full_queues"));
}

TEST(a_forked_child_never_frees_its_parents_memory)
{
    process job = process_run(JOB("-n", "2", STRAIN, "parent_and_child_release"));
    assert_status(job, 0);
}

TEST(a_fork_is_safe_while_other_threads_are_in_the_library)
{
    process job = process_run(JOB(STRAIN, "fork_while_threads_work", test_format("%ld", test_size(100, 5000))));
    assert_status(job, 0);
}

TEST_ONCE(one_thread_sends_while_another_receives)
{
    process job = process_run(JOB("-n", "2", STRAIN, "both_ways", "500"));
    assert_status(job, 0);
}

TEST_ONCE(finalizing_ends_the_waits_of_other_threads)
{
    process job = process_run(JOB(STRAIN, "finalize_while_waiting"));
    assert_status(job, 0);
}

TEST(bundles_from_others_do_not_keep_out_the_one_that_is_awaited)
{
    expect_success_with_64_descriptors(JOB("-n", "18", "--output", "raw", STRAIN, "wanted_sender_is_crowded_out"));
}
