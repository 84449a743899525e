/* Which segments hold the model, and whether they fit. */
#include "support/plan_rig.h"

#define ON_GPUS "[model]\ndevice = cuda\n"

static const char small[] = "base:1000 empty:0 head:3000";
static const char large[] = "base:8589934592 head:1073741824"; /* 8 GiB and 1 GiB */

static const layout_segment *segment_of(const plan_rig *rig, int rank, const char *tensor)
{
    int index = plan_rig_grant(rig, rank, tensor).segment;
    ck_assert_int_ne(index, LAYOUT_NO_SEGMENT);
    return &rig->layout.segments[index];
}

TEST(sharers_get_a_live_segment_that_no_other_rank_maps)
{
    plan_rig *rig = plan_rig_create(small);
    assert_ok(plan_rig_plan(rig, "", "-n 3 --policy 0-1:head=shared"));
    const layout_segment *live = segment_of(rig, 0, "head"), *snapshot = segment_of(rig, 2, "head");
    ck_assert_ptr_eq(live, segment_of(rig, 1, "head"));
    ck_assert_int_eq(live->policy, RANKRUN_SHARED);
    ck_assert_uint_eq(live->size_bytes, 3000);
    ck_assert_int_eq(snapshot->policy, RANKRUN_READONLY);
    ck_assert_ptr_eq(snapshot, segment_of(rig, 0, "base"));
    ck_assert_uint_eq(plan_rig_grant(rig, 2, "head").offset_bytes, 64 * KIB);
    ck_assert_uint_eq(snapshot->size_bytes, 64 * KIB + 3000);
    plan_rig_free(rig);
}

TEST(what_every_rank_shares_is_held_once_unless_a_restart_needs_it)
{
    plan_rig *rig = plan_rig_create(small);
    assert_ok(plan_rig_plan(rig, "", "-n 2 --policy shared"));
    ck_assert_int_eq(rig->layout.snapshot_segment, LAYOUT_NO_SEGMENT);
    assert_ok(plan_rig_plan(rig, "", "-n 2 --policy head=shared"));
    ck_assert_uint_eq(rig->layout.host_memory.needed_bytes, 4000);
    assert_ok(plan_rig_plan(rig, "", "-n 2 --policy shared --max-restarts 1"));
    ck_assert_uint_eq(rig->layout.host_memory.snapshot_bytes, rig->layout.host_memory.live_bytes);
    plan_rig_free(rig);
}

TEST(empty_groups_and_empty_models_have_no_segment)
{
    plan_rig *rig = plan_rig_create(small);
    assert_ok(plan_rig_plan(rig, "", "--policy empty=shared"));
    ck_assert_int_eq(plan_rig_grant(rig, 0, "empty").policy, RANKRUN_SHARED);
    ck_assert_int_eq(plan_rig_grant(rig, 0, "empty").segment, LAYOUT_NO_SEGMENT);
    ck_assert_int_eq(rig->layout.live_segment, LAYOUT_NO_SEGMENT);
    plan_rig_free(rig);

    rig = plan_rig_create("");
    assert_ok(plan_rig_plan(rig, "", "--policy clone"));
    ck_assert_uint_eq(rig->layout.segment_count, 0);
    assert_fails(plan_rig_plan(rig, "", "--policy x=clone"), RANKRUN_E_INVALID, "the model has none");
    plan_rig_free(rig);
}

TEST(clones_that_cannot_fit_are_refused_but_the_worst_case_for_cow_is_only_reported)
{
    plan_rig *rig = plan_rig_create(large);
    assert_fails(plan_rig_plan(rig, "", "-n 7 --policy clone"), RANKRUN_E_INVALID,
                 "not enough memory: the plan needs 72.0 GiB (snapshot 9.0 GiB, live segment 0 B, clones 63.0 GiB), "
                 "and RAM plus swap is 64.0 GiB");
    assert_ok(plan_rig_plan(rig, "", "-n 6 --policy clone"));
    assert_ok(plan_rig_plan(rig, "", "-n 100"));
    ck_assert_uint_eq(rig->layout.host_memory.cow_worst_bytes, 900 * GIB);
    rig->host.memory_limit_bytes = 0;
    assert_ok(plan_rig_plan(rig, "", "-n 100 --policy clone"));
    plan_rig_free(rig);
}

TEST(a_segment_is_spread_over_the_nodes_of_the_ranks_that_use_it)
{
    plan_rig *rig = plan_rig_create(small);
    assert_ok(plan_rig_plan(rig, "", "-n 4 --bind numa --policy 2-3:head=shared"));
    ck_assert_str_eq(mask_text(&segment_of(rig, 3, "base")->nodes).text, "0-1");
    ck_assert_str_eq(mask_text(&segment_of(rig, 3, "head")->nodes).text, "1");
    assert_ok(plan_rig_plan(rig, "[rank 0]\nnuma_node = 1\n", "-n 2"));
    ck_assert_int_eq(mask_count(&segment_of(rig, 0, "base")->nodes), 0);
    plan_rig_free(rig);
}

TEST(ranks_take_gpus_in_turn_unless_their_section_names_one)
{
    plan_rig *rig = plan_rig_create(NULL);
    plan_rig_add_gpus(rig, 2);
    assert_ok(plan_rig_plan(rig, ON_GPUS "[rank 3]\ndevice = cuda:0\n[rank 4]\ndevice = cpu\n", "-n 5"));
    const int expected[] = {0, 1, 0, 0, RANKRUN_CPU};
    for (int rank = 0; rank < 5; rank++) {
        ck_assert_int_eq(plan_class_of(&rig->plan, rank)->ordinal, expected[rank]);
        ck_assert_int_eq(plan_class_of(&rig->plan, rank)->device.bytes[0], expected[rank] + 1);
    }
    assert_fails(plan_rig_plan(rig, "[rank 0]\ndevice = cuda:2\n", ""), RANKRUN_E_INVALID,
                 "job.ini:2: there is no cuda:2: the last GPU that this job can see is cuda:1");
    plan_rig_free(rig);
}

TEST(each_private_holder_uploads_for_itself_from_the_files_or_from_the_snapshot_if_there_is_one)
{
    plan_rig *rig = plan_rig_create(small);
    plan_rig_add_gpus(rig, 4);
    assert_ok(plan_rig_plan(rig, "", "-n 4 --device cuda --policy 1:clone"));
    for (int rank = 0; rank < 4; rank++) {
        ck_assert_ptr_eq(segment_of(rig, rank, "base"), &rig->layout.segments[rig->layout.files_segment]);
        ck_assert_uint_eq(rig->layout.gpu_memory[rank].needed_bytes, 2 * MIB);
    }
    ck_assert_uint_eq(rig->layout.owned_gpus, GPUS_NONE);
    ck_assert_uint_eq(rig->layout.host_memory.needed_bytes + rig->layout.host_memory.cow_worst_bytes, 0);

    assert_ok(plan_rig_plan(rig, ON_GPUS "[rank 1]\ndevice = cpu\n", "-n 2"));
    ck_assert_ptr_eq(segment_of(rig, 0, "base"), segment_of(rig, 1, "base"));
    ck_assert_int_eq(rig->layout.files_segment, LAYOUT_NO_SEGMENT);
    plan_rig_free(rig);
}

TEST(readonly_has_one_copy_on_each_gpu_and_needs_the_virtual_memory_api)
{
    plan_rig *rig = plan_rig_create(small);
    plan_rig_add_gpus(rig, 2);
    assert_ok(plan_rig_plan(rig, "", "-n 4 --device cuda --policy readonly"));
    ck_assert_ptr_eq(segment_of(rig, 1, "base"), segment_of(rig, 3, "base"));
    ck_assert_int_eq(segment_of(rig, 0, "base")->ordinal, 0);
    ck_assert_int_eq(segment_of(rig, 1, "base")->ordinal, 1);
    rig->host.gpus.gpus[1].has_vmm = false;
    assert_fails(plan_rig_plan(rig, "", "-n 4 --device cuda --policy readonly"), RANKRUN_E_INVALID,
                 "virtual memory API, which cuda:1 (Test GPU) does not offer");
    assert_ok(plan_rig_plan(rig, "", "-n 4 --device cuda --policy 0:readonly"));
    plan_rig_free(rig);
}

TEST(a_shared_group_lives_on_the_first_sharers_gpu_and_nowhere_on_the_host)
{
    plan_rig *rig = plan_rig_create(small);
    plan_rig_add_gpus(rig, 3);
    assert_ok(plan_rig_plan(rig, ON_GPUS "[rank 0]\ndevice = cuda:2\n", "-n 2 --policy shared"));
    ck_assert_ptr_eq(segment_of(rig, 0, "head"), segment_of(rig, 1, "head"));
    ck_assert_int_eq(segment_of(rig, 1, "head")->ordinal, 2);
    ck_assert(!rig->layout.groups[0].in_snapshot);
    ck_assert_int_eq(rig->layout.live_segment, LAYOUT_NO_SEGMENT);
    plan_rig_free(rig);
}

TEST(sharing_that_the_hardware_cannot_do_is_refused)
{
    plan_rig *rig = plan_rig_create(small);
    plan_rig_add_gpus(rig, 2);
    const char *flags = "-n 2 --policy head=shared";
    assert_fails(plan_rig_plan(rig, ON_GPUS "[rank 1]\ndevice = cpu\n", flags), RANKRUN_E_INVALID,
                 "tensor \"head\" is shared by rank 1 on the CPU and rank 0 on cuda:0");
    assert_fails(plan_rig_plan(rig, ON_GPUS "[job]\nvirtual_local_rank = yes\n", flags), RANKRUN_E_INVALID,
                 "--virtual-local-rank hides");
    rig->host.gpus.gpus[1].peers = 0x2;
    assert_fails(plan_rig_plan(rig, ON_GPUS, flags), RANKRUN_E_INVALID,
                 "between cuda:0 and cuda:1, but there is no peer access");
    plan_rig_free(rig);
}

TEST(too_little_gpu_memory_is_refused_with_the_figures)
{
    plan_rig *rig = plan_rig_create(large);
    plan_rig_add_gpus(rig, 1);
    assert_fails(plan_rig_plan(rig, "", "-n 2 --device cuda"), RANKRUN_E_INVALID,
                 "not enough memory on cuda:0 (Test GPU): the plan needs 18.0 GiB");
    assert_contains(plan_rig_faults(rig), "16.0 GiB of its 16.0 GiB are free");
    assert_ok(plan_rig_plan(rig, "", "-n 2 --device cuda --policy base=readonly"));
    ck_assert_uint_eq(rig->layout.gpu_memory[0].needed_bytes, 10 * GIB);
    assert_ok(plan_rig_plan(rig, "", "--device cuda"));
    ck_assert_uint_eq(rig->layout.gpu_memory[0].needed_bytes, 9 * GIB);
    plan_rig_free(rig);
}
