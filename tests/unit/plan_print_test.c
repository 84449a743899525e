/* What --dry-run prints, for people and as JSON. */
#include <jansson.h>

#include "layout/print.h"
#include "support/plan_rig.h"

static const char *printed(const plan_rig *rig, bool as_json)
{
    FILE *out = fopen("plan.txt", "we");
    ck_assert(out);
    if (as_json)
        assert_ok(layout_print_json(&rig->layout, out));
    else
        layout_print(&rig->layout, out);
    fclose(out);
    return test_read_file("plan.txt");
}

TEST(ranks_with_the_same_row_are_folded)
{
    plan_rig *rig = plan_rig_create("base:1048576 head:2097152");
    assert_ok(plan_rig_plan(rig, "", "-n 1000 --policy readonly --policy head=clone --policy 0:head=shared"));
    ck_assert_str_eq(printed(rig, false),
                     "job: 1000 ranks, started by spawn\n"
                     "model: \"model\", 2 tensors, 3.0 MiB\n"
                     "\n"
                     "ranks       device          cow      clone   readonly     shared  placement\n"
                     "0           cpu               -          -    1.0 MiB    2.0 MiB  not bound\n"
                     "1-999       cpu               -    2.0 MiB    1.0 MiB          -  not bound\n"
                     "\n"
                     "tensors       size  first   policy and ranks\n"
                     "1          1.0 MiB  \"base\"  readonly on 0-999\n"
                     "1          2.0 MiB  \"head\"  clone on 1-999; shared on 0\n"
                     "\n"
                     "memory      snapshot       live     clones     needed  available   cow may add\n"
                     "host         3.0 MiB    2.0 MiB    2.0 GiB    2.0 GiB   64.0 GiB             -\n");
    plan_rig_free(rig);
}

TEST(gpus_and_bindings_are_shown)
{
    plan_rig *rig = plan_rig_create("base:1048576");
    plan_rig_add_gpus(rig, 2);
    assert_ok(plan_rig_plan(rig, "", "-n 2 --device cuda:1 --bind cores"));
    const char *text = printed(rig, false);
    assert_contains(text, "CPUs 2-3, node 1\n");
    assert_contains(text, "\ncuda:1             -          -    4.0 MiB    4.0 MiB   16.0 GiB");
    assert_lacks(text, "cuda:0");
    plan_rig_free(rig);
}

TEST(json_gives_each_ranks_policy_for_each_tensor_whatever_its_name)
{
    plan_rig *rig = plan_rig_create("base:100 q\"\n\xff:200");
    assert_ok(plan_rig_plan(rig, "[rank 1]\ncpus = 3\n", "-n 2 --policy 1:q*=shared"));
    json_t *document = json_loads(printed(rig, true), 0, NULL), *ranks = NULL, *groups = NULL;
    int version = 0, holder = 0, cpu = 0, shared_bytes = 0;
    const char *name = NULL, *policies[2] = {NULL};
    ck_assert_int_eq(
        json_unpack(document, "{si so s{so}}", "version", &version, "ranks", &ranks, "model", "groups", &groups), 0);
    ck_assert_int_eq(json_unpack(ranks, "[{sn} {si s[i!] s{si}}!]", "cpus", "class", &holder, "cpus", &cpu, "bytes",
                                 "shared", &shared_bytes),
                     0);
    ck_assert_int_eq(
        json_unpack(groups, "[{} {s[s!] s[ss!]}!]", "tensors", &name, "policy_by_class", &policies[0], &policies[1]),
        0);
    ck_assert(version == 1 && holder == 1 && cpu == 3 && shared_bytes == 200);
    ck_assert_str_eq(name, "q\"\n\xef\xbf\xbd");
    ck_assert_str_eq(policies[0], "cow");
    ck_assert_str_eq(policies[1], "shared");
    json_decref(document);
    plan_rig_free(rig);
}

TEST(a_job_with_no_model_prints_in_both_forms)
{
    plan_rig *rig = plan_rig_create(NULL);
    assert_ok(plan_rig_plan(rig, "", ""));
    assert_contains(printed(rig, false), "job: 1 rank, started by spawn\nmodel: none\n");
    assert_contains(printed(rig, true), "\"model\": null");
    plan_rig_free(rig);
}
