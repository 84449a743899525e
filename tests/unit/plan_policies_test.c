/* Which policy each rank gets for each tensor, and how ranks and tensors are gathered. */
#include <fnmatch.h>
#include <stdlib.h>

#include "base/rules.h"
#include "base/scoped.h"
#include "layout/matcher.h"
#include "layout/name_filter.h"
#include "support/plan_rig.h"

static const char gpt[] = "h.0.attn:100 h.0.mlp:200 h.11.attn:300 lm_head=wte ln_f.bias:0 ln_f.weight:400 wte:500";

#define assert_policy(rig, rank, tensor, expected) ck_assert_int_eq(plan_rig_grant(rig, rank, tensor).policy, expected)

TEST(with_no_rules_all_ranks_are_one_class_and_all_tensors_one_cow_group)
{
    plan_rig *rig = plan_rig_create(gpt);
    assert_ok(plan_rig_plan(rig, "", "-n 8"));
    ck_assert_uint_eq(rig->plan.class_count, 1);
    ck_assert_uint_eq(rig->layout.group_count, 1);
    assert_policy(rig, 7, "wte", RANKRUN_COW);
    plan_rig_free(rig);
}

TEST(the_most_specific_rule_wins_and_flags_beat_the_file)
{
    const char *ini = "[rank 1]\nshared = h.0.*\npolicy = cow\n[model]\nclone = h.*\npolicy = readonly\n";
    plan_rig *rig = plan_rig_create(gpt);
    assert_ok(plan_rig_plan(rig, ini, "-n 2"));
    assert_policy(rig, 1, "h.0.mlp", RANKRUN_SHARED);
    assert_policy(rig, 1, "h.11.attn", RANKRUN_COW);
    assert_policy(rig, 0, "h.0.mlp", RANKRUN_CLONE);
    assert_policy(rig, 0, "wte", RANKRUN_READONLY);
    assert_ok(plan_rig_plan(rig, ini, "-n 2 --policy clone"));
    assert_policy(rig, 1, "h.0.mlp", RANKRUN_CLONE);
    ck_assert_uint_eq(rig->plan.class_count, 1);
    plan_rig_free(rig);
}

TEST(a_rule_for_either_name_of_tied_memory_holds_for_both)
{
    plan_rig *rig = plan_rig_create(gpt);
    assert_ok(plan_rig_plan(rig, "", "-n 2 --policy 0:lm_head=shared --policy 1:wte=clone"));
    assert_policy(rig, 0, "wte", RANKRUN_SHARED);
    assert_policy(rig, 1, "lm_head", RANKRUN_CLONE);
    plan_rig_free(rig);
}

TEST(ranks_with_equal_rules_share_a_class_however_they_were_named)
{
    plan_rig *rig = plan_rig_create(gpt);
    assert_ok(plan_rig_plan(rig, "[rank 0]\npolicy = clone\n[rank 3]\npolicy = clone\n", "-n 4"));
    ck_assert_uint_eq(rig->plan.class_count, 2);
    ck_assert_ptr_eq(plan_class_of(&rig->plan, 0), plan_class_of(&rig->plan, 3));
    plan_rig_free(rig);
}

TEST(rank_sections_count_across_nodes_and_local_rank_sections_on_each)
{
    plan_rig *rig = plan_rig_create(gpt);
    assert_ok(plan_rig_plan(rig, "[rank 0,4-]\npolicy = clone\n[local_rank 0]\nshared = wte\n",
                            "-n 3 --nnodes 2 --node-rank 1 --master-addr head"));
    assert_policy(rig, 0, "wte", RANKRUN_SHARED);
    assert_policy(rig, 0, "h.0.mlp", RANKRUN_COW);
    assert_policy(rig, 1, "wte", RANKRUN_CLONE);
    assert_policy(rig, 2, "wte", RANKRUN_CLONE);
    plan_rig_free(rig);
}

TEST(rules_without_a_model_are_kept_for_bundles_that_ranks_send)
{
    plan_rig *rig = plan_rig_create(NULL);
    assert_ok(plan_rig_plan(rig, "", "-n 2 --policy 1:grad.*=readonly"));
    tensor_info tensor = {.name = "grad.0"};
    for (int rank = 0; rank < 2; rank++) {
        uint8_t policy = 0;
        rules_resolve(rig->plan.rules + plan_class_of(&rig->plan, rank)->rules_offset_bytes, &tensor, 1, &policy);
        ck_assert_int_eq(policy, rank == 1 ? RANKRUN_READONLY : RANKRUN_COW);
    }
    plan_rig_free(rig);
}

static const struct {
    const char *pattern;
    const char *advice;
} bad_patterns[] = {
    {"ln_f.wieght", "did you mean \"ln_f.weight\"?"},
    {"ln_g.*", "did you mean \"ln_f.*\"?"},
    {"*.atn", "did you mean \"*.attn\"?"},
    {"h.11", "did you mean \"h.11.*\"?"},
    {"attn", "did you mean \"*.attn\"?"},
    {"transformer.h.11.*", "did you mean \"h.11.*\"?"},
    {"encoder.*", "whole name, such as \"h.0.attn\""},
};

TEST_EACH(a_pattern_that_matches_nothing_is_refused_with_one_that_would, COUNT_OF(bad_patterns))
{
    plan_rig *rig = plan_rig_create(gpt);
    assert_fails(plan_rig_plan(rig, test_format("[model]\nclone = %s\n", bad_patterns[_i].pattern), ""),
                 RANKRUN_E_INVALID, test_format("job.ini:2: pattern \"%s\" matches no", bad_patterns[_i].pattern));
    assert_contains(plan_rig_faults(rig), bad_patterns[_i].advice);
    plan_rig_free(rig);
}

TEST(every_fault_is_reported_in_one_run)
{
    plan_rig *rig = plan_rig_create(gpt);
    const char *ini = "[rank 4]\n[local_rank 2-]\n[model]\ndevice = cuda\npolicy = cow\n[rank 3]\ncow = nothing\n";
    const char *flags = "-n 2 --nnodes 2 --node-rank 0 --master-addr head --stdin 9";
    ck_assert_int_eq(plan_rig_plan(rig, ini, flags), RANKRUN_E_INVALID);
    const char *text = plan_rig_faults(rig);
    assert_contains(text, "job.ini:1: rank 4 is outside the job, which has ranks 0-3");
    assert_contains(text, "job.ini:2: local rank 2 is outside the job, which has local ranks 0-1");
    assert_contains(text, "job.ini:4: cannot use a GPU: there is no NVIDIA driver");
    assert_contains(text, "job.ini:7: pattern \"nothing\"");
    assert_contains(text, "--stdin: rank 9 is outside");
    ck_assert_uint_eq(rig->found.count, 5);
    plan_rig_free(rig);
}

/* Tensors named t0000000 and up. */
static plan_rig *rig_with_many_tensors(size_t count)
{
    char *words = malloc(count * sizeof "t0000000:4" + 1), *next = words;
    ck_assert(words);
    for (size_t i = 0; i < count; i++)
        next += sprintf(next, "t%07zu:4 ", i);
    plan_rig *rig = plan_rig_create(words);
    free(words);
    return rig;
}

/* Rank N clones the tensors whose number has bit N set, so that every tensor is a group. */
static char *config_with_a_group_for_each_tensor(int bit_count, size_t tensor_count)
{
    char *text = NULL;
    size_t size_bytes = 0;
    FILE *ini = open_memstream(&text, &size_bytes);
    fprintf(ini, "[job]\nranks = %d\n", bit_count);
    for (int bit = 0; bit < bit_count; bit++) {
        fprintf(ini, "[rank %d]\nclone = t%07d", bit, 1 << bit);
        for (size_t i = 0; i < tensor_count; i++) {
            if (i >> bit & 1)
                fprintf(ini, ",t%07zu", i);
        }
        fputc('\n', ini);
    }
    fclose(ini);
    return text;
}

TEST(more_groups_than_a_table_holds_are_refused)
{
    plan_rig *rig = rig_with_many_tensors(TABLE_MAX_GROUPS + 1);
    char *most = config_with_a_group_for_each_tensor(13, TABLE_MAX_GROUPS);
    char *too_many = config_with_a_group_for_each_tensor(14, TABLE_MAX_GROUPS + 1);
    assert_ok(plan_rig_plan(rig, most, ""));
    ck_assert_uint_eq(rig->layout.group_count, TABLE_MAX_GROUPS);
    assert_fails(plan_rig_plan(rig, too_many, ""), RANKRUN_E_INVALID, "too many groups");
    free(most);
    free(too_many);
    plan_rig_free(rig);
}

TEST(more_groups_than_a_gpu_rank_can_be_sent_are_refused)
{
    plan_rig *rig = rig_with_many_tensors(LAYOUT_MAX_RANK_SEGMENTS + 1);
    plan_rig_add_gpus(rig, 8);
    char *most = config_with_a_group_for_each_tensor(8, LAYOUT_MAX_RANK_SEGMENTS);
    char *too_many = config_with_a_group_for_each_tensor(8, LAYOUT_MAX_RANK_SEGMENTS + 1);
    assert_ok(plan_rig_plan(rig, most, "--device cuda"));
    assert_fails(plan_rig_plan(rig, too_many, "--device cuda"), RANKRUN_E_INVALID, "a rank on a GPU can hold 250");
    free(most);
    free(too_many);
    plan_rig_free(rig);
}

TEST(the_largest_job_is_planned_with_a_rule_for_each_rank)
{
    plan_rig *rig = rig_with_many_tensors(TENSOR_MAX_COUNT);
    char *text = NULL;
    size_t size_bytes = 0;
    FILE *ini = open_memstream(&text, &size_bytes);
    for (int rank = 0; rank < CONFIG_MAX_RANKS; rank++)
        fprintf(ini, "[rank %d]\nclone = t%05d*\n", rank, rank);
    fclose(ini);
    assert_ok(plan_rig_plan(rig, text, "-n 4096"));
    ck_assert_uint_eq(rig->plan.class_count, CONFIG_MAX_RANKS);
    ck_assert_uint_eq(rig->layout.group_count, CONFIG_MAX_RANKS + 1);
    assert_policy(rig, 4095, "t0409599", RANKRUN_CLONE);
    assert_policy(rig, 4095, "t0409600", RANKRUN_COW);
    free(text);
    plan_rig_free(rig);
}

/* `line` that many times, with up to two "%d" in it counting up. */
static const char *repeat(const char *line, int count)
{
    char *text = NULL;
    size_t size_bytes = 0;
    FILE *out = open_memstream(&text, &size_bytes);
    for (int i = 0; i < count; i++)
        fprintf(out, line, i, i);
    fclose(out);
    const char *kept = test_format("%s", text);
    free(text);
    return kept;
}

TEST(many_patterns_that_start_with_a_wildcard_are_within_the_limit_on_work)
{
    plan_rig *rig = rig_with_many_tensors(100000);
    const char *common = repeat("clone = *%03d\n", 1000), *own = repeat("[rank %d]\nshared = *00%04d?\n", 1024);
    assert_ok(plan_rig_plan(rig, test_format("[model]\n%s%s", common, own), "-n 1024"));
    assert_policy(rig, 1023, "t0010239", RANKRUN_SHARED);
    assert_policy(rig, 1022, "t0010239", RANKRUN_CLONE);
    plan_rig_free(rig);
}

TEST(a_pattern_that_would_take_too_long_is_refused_before_it_is_tried)
{
    plan_rig *rig = plan_rig_create(test_format("%s:4", repeat("[", 1000)));
    assert_fails(plan_rig_plan(rig, test_format("[model]\nclone = *%s\n", repeat("[", 100000)), ""), RANKRUN_E_INVALID,
                 "job.ini:2: the rules take too long");
    plan_rig_free(rig);
}

TEST(a_byte_in_brackets_costs_several_times_a_plain_one)
{
    const char *patterns[] = {test_format("[%s]", repeat("[:digit:]", 100)),
                              test_format("?%s?", repeat("123456789", 100))};
    int64_t spent[2];
    for (size_t i = 0; i < 2; i++) {
        matcher wanted;
        int64_t steps_left = STEPS_MAX;
        matcher_init(&wanted, patterns[i]);
        ck_assert(matcher_matches(&wanted, "7", &steps_left) == (i == 0));
        spent[i] = STEPS_MAX - steps_left;
    }
    ck_assert_int_gt(spent[0], 3 * spent[1]);
}

static const char *const odd_patterns[] = {
    "*abc", "*b",    "*[ab]c.a*", "*[]abc]a",        "*[!]ab]", "*\\*ab*",   "*a\\bc*", "*[abc",
    "?bc*", "*ab]*", "*a?c.*",    "*[[:alpha:]]abc", "ab*bc",   "*[\\]ab]a", "*[a]b[c]"};

TEST_EACH(the_filter_lets_through_every_name_that_a_pattern_matches, COUNT_OF(odd_patterns))
{
    const tensor_info tensors[] = {{.name = "abc"},  {.name = "b"},    {.name = "xbc.a"}, {.name = "]a"},
                                   {.name = "*ab"},  {.name = "[abc"}, {.name = "ab]"},   {.name = "aabc.c"},
                                   {.name = "zabc"}, {.name = "abbc"}};
    name_filter filter;
    assert_ok(name_filter_build(tensors, COUNT_OF(tensors), &filter));
    name_query query = name_filter_query(&filter, odd_patterns[_i]);
    uint64_t matches = 0;
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        matches |= (uint64_t)(fnmatch(odd_patterns[_i], tensors[i].name, 0) == 0) << i;
    ck_assert_uint_ne(matches, 0);
    ck_assert_uint_eq(name_query_block(&query, 0) & matches, matches);
    name_filter_free(&filter);
}

/* The rule that wins, found the slow and obvious way. */
static rankrun_policy expected_policy(const plan_rig *rig, int rank, uint32_t owner)
{
    for (size_t i = rig->settings.rule_count; i-- > 0;) {
        const policy_rule *rule = &rig->settings.rules[i];
        for (size_t j = 0; rank_selector_matches(&rule->ranks, rank, rank) && j < rig->model.tensor_count; j++) {
            const tensor_info *tensor = &rig->model.tensors[j];
            if (tensor->owner == owner && (!rule->pattern || fnmatch(rule->pattern, tensor->name, 0) == 0))
                return rule->policy;
        }
    }
    return RANKRUN_COW;
}

static bool policies_differ(const plan_rig *rig, uint32_t a, uint32_t b)
{
    for (int rank = 0; rank < rig->plan.local_size; rank++) {
        if (expected_policy(rig, rank, a) != expected_policy(rig, rank, b))
            return true;
    }
    return false;
}

TEST(random_rules_give_what_a_plain_search_gives_in_the_fewest_groups)
{
    static const char *const ranks[] = {"", "", "0:", "1-3:", "2,4:", "3-:"};
    static const char *const patterns[] = {"", "h.*=", "*attn=", "lm_head=", "wte=", "l*=", "h.?.*=", "*=", "[hw]*="};
    plan_rig *rig = plan_rig_create(gpt);
    for (uint64_t seed = 1; seed <= 300; seed++) {
        uint64_t state = seed;
        const char *flags = "-n 5";
        for (uint64_t left = test_random(&state) % 8; left > 0; left--) {
            const char *who = ranks[test_random(&state) % COUNT_OF(ranks)];
            const char *what = patterns[test_random(&state) % COUNT_OF(patterns)];
            const char *how = rankrun_policy_name((rankrun_policy)(RANKRUN_COW + test_random(&state) % 4));
            flags = test_format("%s --policy %s%s%s", flags, who, what, how);
        }
        assert_ok(plan_rig_plan(rig, "", flags));
        const table_entry *entries = rig->layout.table.entries;
        for (size_t i = 0; i < rig->model.tensor_count; i++) {
            for (int rank = 0; rank < 5; rank++)
                ck_assert_msg(plan_rig_grant(rig, rank, rig->model.tensors[i].name).policy ==
                                  expected_policy(rig, rank, entries[i].owner),
                              "rank %d, tensor %zu: %s", rank, i, flags);
            for (size_t j = 0; j < i; j++)
                ck_assert_msg((entries[i].group != entries[j].group) ==
                                  policies_differ(rig, entries[i].owner, entries[j].owner),
                              "tensors %zu and %zu: %s", j, i, flags);
        }
    }
    plan_rig_free(rig);
}
