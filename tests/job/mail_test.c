/* What rankrun_send() and rankrun_recv() deliver. The ranks check their own results. */
#include <sys/resource.h>

#include "support/models.h"
#include "support/process.h"

#define MAIL BIN_DIR "/rank_mail"

TEST(a_bundle_is_never_freed_while_in_flight)
{
    process_must_succeed(JOB("-n", "2", MAIL, "sender_exits_first"));
}

TEST(mixed_dtypes_ties_and_empty_tensors_arrive)
{
    process_must_succeed(JOB("-n", "3", MAIL, "mixed_contents"));
}

TEST(a_rank_can_send_to_itself_even_with_no_launcher)
{
    process_must_succeed(JOB(MAIL, "mixed_contents"));
    process_must_succeed(ARGS(MAIL, "mixed_contents"));
}

TEST_ONCE(a_forwarded_bundle_keeps_its_policy)
{
    process_must_succeed(JOB("-n", "3", MAIL, "forwarding"));
}

TEST(a_model_in_several_shared_groups_is_forwarded_as_the_same_memory)
{
    WRITE_MODEL("model.safetensors", {"a", .shape = {2}}, {"b", .shape = {2}});
    process_must_succeed(JOB("-n", "2", "--model", "model.safetensors", "--policy", "shared", "--policy", "1:b=cow",
                             MAIL, "shared_model_is_forwarded"));
}

TEST(configured_applies_the_receivers_rules_tensor_by_tensor)
{
    process_must_succeed(JOB("-n", "2", "--policy", "1:a=shared", "--policy", "1:b=readonly", "--policy", "1:c=clone",
                             MAIL, "configured"));
}

TEST_ONCE(a_readonly_bundle_is_sent_without_a_copy)
{
    process_must_succeed(JOB(MAIL, "readonly_is_not_copied"));
}

TEST_ONCE(cloning_two_small_tensors_does_not_copy_what_lies_between)
{
    process_must_succeed(JOB("--policy", "[ac]=clone", MAIL, "scattered_clones"));
}

TEST_ONCE(sixteen_bundles_do_not_block_and_the_next_does)
{
    process_must_succeed(JOB("-n", "2", MAIL, "bounded_queue"));
}

TEST_ONCE(bad_arguments_are_named)
{
    process_must_succeed(JOB(MAIL, "bad_arguments"));
}

TEST(a_dead_receivers_queue_is_freed)
{
    process_must_succeed(JOB("-n", "2", MAIL, "receiver_dies"));
}

TEST_EACH(a_sender_that_dies_mid_send_delivers_all_or_nothing, 8)
{
    process_must_succeed(JOB("-n", "2", MAIL, "sender_dies_mid_send", test_format("%d", 500 + _i * 1700)));
}

TEST(nothing_from_the_last_attempt_arrives)
{
    process job = process_run(JOB("-n", "2", "--max-restarts", "1", MAIL, "restart"));
    assert_status(job, 0);
    assert_contains(job.err, "restarting");
}

static void allow_many_descriptors(void)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

TEST(two_hundred_and_fifty_six_ranks_fill_their_queues_to_one)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0 || limit.rlim_max < 10000)
        test_skip("the hard limit on descriptors is too low for 4,080 bundles in flight");
    process job = process_run_prepared(JOB("-n", "256", MAIL, "all_to_one", "16"), allow_many_descriptors);
    assert_status(job, 0);
}

TEST(a_write_to_a_received_readonly_tensor_is_reported)
{
    process job = process_run(JOB(MAIL, "write_to_received"));
    ck_assert_int_ne(job.status, 0);
    assert_contains(job.err, "wrote to read-only tensor \"x\"");
    assert_contains(job.err, "send its bundle as cow or clone");
}

TEST_EACH_ONCE(random_scripts_match_the_model, test_size(6, 200))
{
    process_must_succeed(JOB("-n", "4", BIN_DIR "/rank_mail_model", "random_script", test_format("%d", _i)));
}
