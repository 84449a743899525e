/* What rankrun_publish() and rankrun_lookup() deliver. The ranks check their own results. */
#include <signal.h>
#include <sys/resource.h>

#include "base/scoped.h"
#include "support/probe.h"

static const char publish[] = BIN_DIR "/rank_publish";
static const char bindings[] = BIN_DIR "/bindings";

/* The launcher's flags and the program's arguments are split at spaces. */
static process run_job(const char *flags, const char *arguments)
{
    const char *words[32] = {RANKRUN, "--start-method", test_start_method()};
    size_t count = 3;
    for (char *word = strtok(test_format("%s", flags), " "); word; word = strtok(NULL, " "))
        words[count++] = word;
    words[count++] = publish;
    for (char *word = strtok(test_format("%s", arguments), " "); word; word = strtok(NULL, " "))
        words[count++] = word;
    return process_run(words);
}

static process run_to_success(const char *flags, const char *arguments)
{
    process job = run_job(flags, arguments);
    assert_status(job, 0);
    return job;
}

TEST(a_write_is_seen_only_by_ranks_that_share)
{
    test_write_file("job.ini", "[rank 2]\nshared = c\n");
    process job =
        run_to_success("-n 3 -c job.ini --policy 1:a=readonly", "report 0 a=shared b=clone 0:c=shared 0-1:d=readonly");
    assert_contains(job.out, "0: shared clone shared readonly\n");
    assert_contains(job.out, "1: readonly clone cow readonly\n");
    assert_contains(job.out, "2: shared clone shared cow\n");
    ck_assert_str_eq(job.err, "");
}

static const struct {
    const char *ini, *flags, *call; /* the call's flags, and its policies */
    const char *first, *second;     /* what the two ranks get */
} precedences[] = {
    {"", "", "0", "cow cow cow cow", "cow cow cow cow"},
    {"[model]\npolicy = readonly\n[rank 1]\npolicy = clone\n", "", "0", "readonly readonly readonly readonly",
     "clone clone clone clone"},
    /* The call beats a plain policy, where it says anything. A pattern for a tied name decides for its tensor. */
    {"", "--policy shared", "0 tied=clone", "clone shared shared shared", "clone shared shared shared"},
    /* It yields to the job's rules for ranks and for patterns, however specific its own are. */
    {"[model]\npolicy = clone\nreadonly = a\n", "--policy 1:shared", "0 0-1:[ab]=cow", "readonly cow clone clone",
     "shared shared shared shared"},
    /* Among the call's rules, as among flags, the more specific wins. */
    {"", "", "0 1:a=shared 1:clone b=cow readonly", "readonly cow readonly readonly", "shared clone clone clone"},
    /* A plain flag overrides the file's rules, so they do not come back to beat the call. */
    {"[model]\nshared = a, b\n", "--policy clone", "0 a=readonly", "readonly clone clone clone",
     "readonly clone clone clone"},
    /* RANKRUN_NO_JOB_POLICIES */
    {"[rank 0]\nshared = b\n", "--policy 1:clone", "4 a=readonly", "readonly cow cow cow", "readonly cow cow cow"},
};

TEST_EACH_ONCE(the_calls_policies_rank_between_the_jobs_plain_one_and_its_rules, COUNT_OF(precedences))
{
    test_write_file("job.ini", precedences[_i].ini);
    process job = run_to_success(test_format("-n 2 -c job.ini %s", precedences[_i].flags),
                                 test_format("report %s", precedences[_i].call));
    assert_contains(job.out, test_format("0: %s\n", precedences[_i].first));
    assert_contains(job.out, test_format("1: %s\n", precedences[_i].second));
}

TEST_ONCE(any_bundle_can_be_published_and_its_values_are_those_of_the_call)
{
    process_must_succeed(ARGS(publish, "save_sample"));
    run_to_success("--model sample.safetensors --policy c=shared --policy d=readonly", "every_source");
}

static const struct {
    const char *flags, *arguments, *advice;
} readonly_writes[] = {
    {"", "write_to_readonly", "add \"cow = c\" under [rank 0]"},
    {"--policy clone", "write_to_readonly", "add --policy '0:c=cow'"},
    /* No such rule would help: the job's rules do not apply, or its patterns must match its model. */
    {"", "write_to_readonly 4", "publish or send its bundle as cow or clone"},
    {"--model model.safetensors", "write_to_readonly", "publish or send its bundle as cow or clone"},
};

TEST_EACH_ONCE(a_write_to_a_readonly_tensor_names_it_and_what_would_mend_it, COUNT_OF(readonly_writes))
{
    WRITE_MODEL("model.safetensors", {"w", .shape = {1}});
    process job = run_job(readonly_writes[_i].flags, readonly_writes[_i].arguments);
    ck_assert_int_ne(job.status, 0);
    assert_contains(job.err, "wrote to read-only tensor \"c\"");
    assert_contains(job.err, readonly_writes[_i].advice);
}

TEST_ONCE(a_readonly_bundle_is_not_copied_and_is_freed_once_each_rank_has_it_or_has_left)
{
    run_to_success("-n 3", "one_copy_until_all_have_it");
}

static rlim_t descriptor_cap;

static void cap_descriptors(void)
{
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){descriptor_cap, descriptor_cap});
}

TEST_ONCE(thousands_of_bundles_leave_only_their_names_behind)
{
    descriptor_cap = 1024;
    process job = process_run_prepared(JOB("-n", "2", publish, "many", test_format("%ld", test_size(2000, 20000))),
                                       cap_descriptors);
    assert_status(job, 0);
    if (!TEST_IS_SANITIZED) /* a sanitizer holds freed memory back */
        ck_assert_int_lt(probe_figure(job.out, 0, "grew"), 1024);
}

TEST_ONCE(a_launcher_that_is_short_of_descriptors_refuses_a_bundle_and_serves_the_others)
{
    descriptor_cap = 100;
    process job = process_run_prepared(JOB(publish, "fill_the_launcher"), cap_descriptors);
    assert_status(job, 0);
}

TEST(a_bundle_for_reuse_comes_back_as_it_was_published_and_any_other_is_gone)
{
    process job = run_to_success("-n 2 --max-restarts 2", "reuse 2 a=shared b=readonly 1:c=clone");
    assert_contains(job.out, "attempt 2 is done");
}

TEST_ONCE(reuse_needs_no_restarts)
{
    run_to_success("-n 2", "reuse 0 shared");
}

TEST_ONCE(a_bundle_for_reuse_is_loaded_again_after_an_attempt_that_died_in_mid_load)
{
    process_trap_loaders();
    run_to_success("--max-restarts 1", "die_in_mid_load 1 a=shared");
}

TEST(bundles_are_published_while_the_model_is_still_loading)
{
    WRITE_MODEL("model.safetensors", {"w", .shape = {1}, .value = 5});
    process_trap_loaders();
    test_write_file("hold-loader", "");
    run_to_success("-n 2 --model model.safetensors", "beside_the_model");
}

TEST_ONCE(a_loader_that_is_killed_fails_every_lookup_of_its_bundle_and_no_other)
{
    process_trap_loaders();
    run_to_success("-n 3", "loader_is_killed");
}

TEST(a_bundle_outlives_its_publisher_and_a_name_that_it_never_published_is_an_error)
{
    assert_contains(run_to_success("-n 2", "publisher_leaves").out, "survived");
}

TEST_ONCE(nobody_waits_for_a_publisher_that_was_killed)
{
    process job = run_job("-n 2", "publisher_leaves 1");
    assert_status(job, 128 + SIGKILL);
    assert_contains(job.out, "survived");
}

TEST_ONCE(bad_calls_are_named_and_leave_the_name_free)
{
    run_to_success("", "bad_calls");
    process_must_succeed(ARGS(publish, "no_launcher"));
}

TEST_ONCE(the_answer_to_an_interrupted_call_is_not_taken_for_the_next_ones)
{
    process_must_succeed(JOB(bindings, "late_answers"));
}

TEST_ONCE(ranks_that_claim_different_values_find_out_and_none_waits_for_long)
{
    process_must_succeed(JOB("-n", "3", bindings, "compare"));
}

TEST_ONCE(a_pattern_of_the_jobs_that_matched_in_no_bundle_is_warned_of)
{
    test_write_file("job.ini", "[model]\nclone = a\nclone = typo\n");
    ck_assert_str_eq(
        run_to_success("-c job.ini --policy x=cow", "two_bundles").err,
        "rankrun: job.ini:3: pattern \"typo\" matched no tensor that the ranks loaded; it must match a whole name\n");
}

static const char *const unwarned[][2] = {
    {"", "save_sample"}, {"", "two_bundles 4"}, {"--model model.safetensors", "two_bundles"}};

TEST_EACH_ONCE(a_pattern_that_was_never_tried_or_is_the_models_is_not_warned_of, COUNT_OF(unwarned))
{
    WRITE_MODEL("model.safetensors", {"w", .shape = {1}});
    ck_assert_str_eq(run_to_success(test_format("--policy w=cow %s", unwarned[_i][0]), unwarned[_i][1]).err, "");
}
