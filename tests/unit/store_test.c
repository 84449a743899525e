/* The store, with no processes: what each rank is sent, and when segments are closed. */
#include "store_support.h"

static plan_rig *rig;
static store bundles;

static void finish(void)
{
    store_close(&bundles);
    plan_rig_free(rig);
}

static void release_by_all(store_entry *entry)
{
    for (int rank = 0; rank < rig->plan.local_size; rank++)
        store_release(entry, rank);
}

/* The rank is sent the tensor under that policy, in the segment that the store has as `segment_fd`. */
static void assert_sent(const store_entry *entry, int rank, const char *tensor, rankrun_policy policy, int segment_fd)
{
    int ends[2];
    scoped(message_close) message answer;
    scoped(manifest_close) manifest received = MANIFEST_EMPTY;
    ck_assert(socket_pair(ends) && store_can_send(entry, rank));
    ck_assert(store_send(entry, rank, ends[0], message_head_of(MESSAGE_MODEL, 0)));
    assert_ok(message_take(ends[1], MSG_DONTWAIT, &answer));
    assert_ok(manifest_parse(&answer, &received));
    long index = tensor_find(rig->model.tensors, rig->model.tensor_count, tensor);
    manifest_grant grant = received.grants[rig->layout.table.entries[index].group];
    ck_assert_int_eq(grant.policy, policy);
    ck_assert(inode_of(received.segments[grant.segment].fd) == inode_of(segment_fd));
    ck_assert_uint_eq(received.segment_count, rank == 0 ? 2 : 1); /* no rank gets memory that it does not hold */
    close(ends[0]);
    close(ends[1]);
}

TEST(each_rank_is_sent_the_named_bundle_under_its_own_policies)
{
    rig = three_ranks();
    whole_bundle both[] = {add_whole(&bundles, "student", &rig->layout, STORE_FOR_JOB),
                           add_whole(&bundles, "teacher", &rig->layout, STORE_FOR_ATTEMPT)};
    ck_assert(store_find(&bundles, "student") == both[0].entry && !store_find(&bundles, "stud"));
    for (size_t i = 0; i < COUNT_OF(both); i++) {
        assert_sent(both[i].entry, 0, "hot", RANKRUN_SHARED, both[i].live_fd);
        assert_sent(both[i].entry, 1, "hot", RANKRUN_COW, both[i].snapshot_fd);
        assert_sent(both[i].entry, 2, "frozen", RANKRUN_READONLY, both[i].snapshot_fd);
    }
    finish();
}

TEST(a_bundle_cannot_be_sent_until_each_segment_has_been_put_once)
{
    rig = three_ranks();
    const layout *laid = &rig->layout;
    assert_ok(store_add(&bundles, "a", laid, STORE_FOR_ATTEMPT));
    store_entry *entry = store_find(&bundles, "a");
    put_segment(entry, laid, laid->snapshot_segment);
    const size_t wrong[] = {(size_t)laid->snapshot_segment, laid->segment_count, SIZE_MAX};
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        ck_assert_int_ne(store_put(entry, wrong[i], (segment){.fd = io_memfd("test", 1)}), RANKRUN_OK);
    ck_assert(store_missing_bytes(entry) == 8192 && !store_can_send(entry, 1));
    put_segment(entry, laid, laid->live_segment);
    ck_assert(store_missing_bytes(entry) == 0 && store_can_send(entry, 1));
    finish();
}

TEST(a_segment_is_closed_when_the_last_rank_that_holds_it_has_released_it)
{
    rig = three_ranks();
    whole_bundle first = add_whole(&bundles, "first", &rig->layout, STORE_FOR_ATTEMPT);
    whole_bundle second = add_whole(&bundles, "second", &rig->layout, STORE_FOR_ATTEMPT);
    store_release(first.entry, 0);
    ck_assert(!is_open(first.live_fd) && !store_can_send(first.entry, 0));
    store_release(first.entry, 1);
    store_release(first.entry, 1);
    ck_assert(is_open(first.snapshot_fd) && store_can_send(first.entry, 2));
    store_release(first.entry, 2);
    ck_assert(!is_open(first.snapshot_fd) && is_open(second.snapshot_fd) && is_open(second.live_fd));
    for (int rank = 0; rank < 3; rank++)
        store_release_all(&bundles, rank);
    ck_assert(!is_open(second.snapshot_fd) && !is_open(second.live_fd));
    finish();
}

TEST(a_segment_that_comes_after_its_ranks_have_gone_is_closed_at_once)
{
    rig = three_ranks();
    assert_ok(store_add(&bundles, "a", &rig->layout, STORE_FOR_ATTEMPT));
    store_release_all(&bundles, 0);
    ck_assert(!is_open(put_segment(store_find(&bundles, "a"), &rig->layout, rig->layout.live_segment)));
    finish();
}

TEST(a_restart_keeps_only_the_snapshots_of_bundles_for_the_job)
{
    rig = three_ranks();
    whole_bundle kept = add_whole(&bundles, "kept", &rig->layout, STORE_FOR_JOB);
    whole_bundle brief = add_whole(&bundles, "brief", &rig->layout, STORE_FOR_ATTEMPT);
    store_release(kept.entry, 1); /* rank 0 never came for the live segment */
    store_restart(&bundles, false);
    ck_assert(!store_find(&bundles, "brief") && !is_open(brief.snapshot_fd) && !is_open(brief.live_fd));
    ck_assert(!is_open(kept.live_fd) && store_missing_bytes(kept.entry) == 8192);

    put_segment(kept.entry, &rig->layout, rig->layout.live_segment);
    assert_sent(kept.entry, 1, "hot", RANKRUN_COW, kept.snapshot_fd);
    release_by_all(kept.entry);
    ck_assert_int_eq(store_snapshot(kept.entry).fd, kept.snapshot_fd);

    store_restart(&bundles, true);
    ck_assert(is_open(kept.snapshot_fd));
    release_by_all(kept.entry);
    ck_assert(!is_open(kept.snapshot_fd));
    finish();
}

TEST(removing_a_bundle_closes_it_and_frees_its_name)
{
    rig = three_ranks();
    whole_bundle old = add_whole(&bundles, "a", &rig->layout, STORE_FOR_JOB);
    whole_bundle other = add_whole(&bundles, "b", &rig->layout, STORE_FOR_JOB);
    store_remove(&bundles, "none");
    store_remove(&bundles, "a");
    ck_assert(!store_find(&bundles, "a") && !is_open(old.snapshot_fd) && store_find(&bundles, "b") == other.entry);
    whole_bundle again = add_whole(&bundles, "a", &rig->layout, STORE_FOR_JOB);
    assert_sent(again.entry, 0, "hot", RANKRUN_SHARED, again.live_fd);
    finish();
}
