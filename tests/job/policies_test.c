/* Where a write goes under each policy. */
#include <signal.h>

#include "base/scoped.h"
#include "support/probe.h"

#define POLICY ((rankrun_policy)(RANKRUN_COW + _i))

/* "a" and "b" would share a page if nothing kept them apart, and "c" spans huge pages. */
static void write_zeros(void)
{
    WRITE_MODEL("m.safetensors", {"a", RANKRUN_U8, .shape = {100}}, {"b", RANKRUN_U8, .shape = {100}},
                {"c", RANKRUN_U8, .shape = {4500000}}, {"tied", .tied_to = "a"});
}

TEST_EACH(a_write_reaches_other_ranks_only_under_shared, 4)
{
    write_zeros();
    const char *name = rankrun_policy_name(POLICY);
    const char *out =
        probe_output(test_format("-n 3 --model m.safetensors --policy %s", name), "model mark barrier marks");
    for (int rank = 0; rank < 3; rank++) {
        const char *seen = POLICY == RANKRUN_SHARED ? "012" : POLICY == RANKRUN_READONLY ? "" : test_format("%d", rank);
        assert_contains(out, test_format("%d a %s sees [%s]\n", rank, name, seen));
        assert_contains(out, test_format("%d c %s sees [%s]\n", rank, name, seen));
    }
}

TEST_EACH(a_rank_that_asks_after_all_others_have_written_gets_the_files_values, 3)
{
    write_zeros();
    const char *name = rankrun_policy_name(POLICY);
    const char *out = probe_output(test_format("-n 3 --model m.safetensors --policy 0:shared --policy 2:%s", name),
                                   "0:model 1:model 0:mark 1:mark barrier 2:model 2:marks");
    assert_contains(out, test_format("2 a %s sees []\n", name));
    assert_contains(out, test_format("2 c %s sees []\n", name));
}

TEST(a_late_sharer_sees_the_writes_of_one_that_has_left)
{
    write_zeros();
    const char *out =
        probe_output("-n 2 --model m.safetensors --policy shared", "0:model 0:mark 0:exit=0 try_barrier model marks");
    assert_contains(out, "1 c shared sees [0]\n");
}

TEST_EACH(tied_names_stay_one_memory, 4)
{
    write_zeros();
    const char *name = rankrun_policy_name(POLICY);
    const char *flags = test_format("-n 2 --model m.safetensors --tie more=a --policy tied=%s", name);
    const char *out = probe_output(flags, POLICY == RANKRUN_READONLY ? "model marks" : "model 1:mark=more marks");
    const char *seen = POLICY == RANKRUN_READONLY ? "" : "1";
    assert_contains(out, test_format("1 a %s sees [%s]\n", name, seen));
    assert_contains(out, test_format("1 tied %s sees [%s]\n", name, seen));
    assert_contains(out, "1 b cow sees []\n");
}

enum {
    RANKS = 4,
    TENSORS = 3
};

static const char *const tensor_names[TENSORS] = {"a", "b", "c"};

static const char *writers_seen(rankrun_policy policies[RANKS], int reader)
{
    const char *seen = "";
    for (int writer = 0; writer < RANKS; writer++) {
        bool both_share = policies[writer] == RANKRUN_SHARED && policies[reader] == RANKRUN_SHARED;
        if (both_share || (writer == reader && policies[reader] != RANKRUN_READONLY))
            seen = test_format("%s%d", seen, writer);
    }
    return seen;
}

TEST_EACH(under_a_random_plan_no_write_crosses_ranks_unless_both_share, 12)
{
    write_zeros();
    uint64_t state = (uint64_t)_i;
    rankrun_policy policies[TENSORS][RANKS];
    const char *flags = test_format("-n %d --model m.safetensors --max-restarts %d", RANKS, _i % 2), *early = "";
    for (int rank = 0; rank < RANKS; rank++) {
        for (int i = 0; i < TENSORS; i++) {
            policies[i][rank] = (rankrun_policy)(RANKRUN_COW + test_random(&state) % 4);
            flags = test_format("%s --policy %d:%s=%s", flags, rank, tensor_names[i],
                                rankrun_policy_name(policies[i][rank]));
        }
        if (test_random(&state) % 2)
            early = test_format("%s %d:model %d:mark", early, rank, rank);
    }
    const char *out = probe_output(flags, test_format("%s barrier model mark barrier marks", early));
    for (int rank = 0; rank < RANKS; rank++) {
        for (int i = 0; i < TENSORS; i++)
            assert_contains(out, test_format("%d %s %s sees [%s]\n", rank, tensor_names[i],
                                             rankrun_policy_name(policies[i][rank]), writers_seen(policies[i], rank)));
    }
}

static const char *const readonly_writes[] = {"model 2:mark=b 2:exit=1 pause",
                                              "model finalize 2:mark=b 2:exit=1 pause"};

TEST_EACH(a_write_to_readonly_is_reported_with_the_rank_the_tensor_and_the_fix, COUNT_OF(readonly_writes))
{
    write_zeros();
    process job = process_run(probe_command("-n 3 --model m.safetensors --policy readonly", readonly_writes[_i]));
    assert_status(job, 128 + SIGSEGV);
    assert_contains(job.err, "rankrun: rank 2 (pid ");
    assert_contains(job.err, "wrote to read-only tensor \"b\"");
    assert_contains(job.err, "add --policy '2:b=cow' after the other policies");
    probe_output("-n 3 --model m.safetensors --policy readonly --policy 2:b=cow", "model 2:mark=b");
}

TEST_ONCE(the_fix_for_a_config_is_a_line_of_it)
{
    write_zeros();
    const char *file = "[job]\nranks = 3\n[model]\npath = m.safetensors\npolicy = readonly\n";
    test_write_file("job.ini", file);
    process job = process_run(probe_command("-c job.ini", readonly_writes[0]));
    assert_contains(job.err, "add \"cow = b\" under [rank 2]");
    test_write_file("job.ini", test_format("%s[rank 2]\ncow = b\n", file));
    probe_output("-c job.ini", "model 2:mark=b");
}

TEST_ONCE(the_fix_works_for_a_name_that_is_no_pattern_for_itself)
{
    WRITE_MODEL("m.safetensors", {"w[0],'é'", RANKRUN_U8, .shape = {100}});
    const char *steps = "model mark=w[0],'é'";
    process job = process_run(probe_command("--model m.safetensors --policy readonly", steps));
    assert_contains(job.err, "add --policy '0:w?0]??é?=cow' after");
    probe_output("--model m.safetensors --policy readonly --policy 0:w?0]??é?=cow", steps);
}

TEST(another_segfault_is_not_blamed_on_a_tensor)
{
    write_zeros();
    process job = process_run(probe_command("--model m.safetensors --policy readonly", "model raise=11"));
    assert_status(job, 128 + SIGSEGV);
    assert_lacks(job.err, "read-only");
}

TEST(a_write_to_readonly_is_passed_on_to_the_programs_own_handler)
{
    write_zeros();
    process job = process_run(probe_command("--model m.safetensors --policy readonly", "handle_segv model mark=b"));
    assert_status(job, 42);
    assert_contains(job.err, "read-only tensor \"b\"");
}

TEST(only_a_rank_with_a_readonly_tensor_gets_a_signal_handler)
{
    write_zeros();
    const char *out = probe_output("-n 2 --model m.safetensors --policy 1:b=readonly", "model show_segv");
    assert_contains(out, "0 SIGSEGV is default");
    assert_contains(out, "1 SIGSEGV is handled");
}

TEST_EACH(a_ranks_child_may_use_and_release_the_model_but_make_no_job_call, 4)
{
    write_zeros();
    const char *name = rankrun_policy_name(POLICY);
    const char *out = probe_output(test_format("-n 2 --model m.safetensors --policy %s", name),
                                   "model fork 1:mark try_barrier release finalize join barrier marks");
    ck_assert_int_eq(text_count(out, "forked child"), 2);
    ck_assert_int_eq(text_count(out, "child ended with 0\n"), 2);
    ck_assert_int_eq(text_count(out, test_format(" c %s sees [%s]\n", name, POLICY == RANKRUN_SHARED ? "1" : "")), 2);
}

TEST(a_childs_write_to_readonly_kills_the_child_alone)
{
    write_zeros();
    process job = process_run(probe_command("--model m.safetensors --policy readonly", "model fork mark=b join marks"));
    assert_status(job, 0);
    assert_contains(job.out, test_format("0 child ended with %d\n", 128 + SIGSEGV));
    assert_contains(job.out, "0 b readonly sees []\n");
}
