/* rankrun_keep() and rankrun_restore(), through the launcher's memory. */
#include <jansson.h>

#include "base/scoped.h"
#include "support/process.h"

#define KEEP BIN_DIR "/rank_keep"

static const char *const scenarios[] = {"restored_state_stays", "parts_come_and_go", "buffers_are_reused", "disagree",
                                        "peer_leaves",          "too_large"};

TEST_EACH_ONCE(the_calls_do_what_they_promise, COUNT_OF(scenarios))
{
    process job = process_run(JOB("-n", "2", KEEP, scenarios[_i]));
    assert_status(job, 0);
}

TEST_ONCE(a_step_that_only_some_ranks_kept_is_reported)
{
    assert_contains(process_run(JOB("-n", "2", KEEP, "only_rank_0")).err,
                    "step 1 was not kept, since rank 1 never called keep");
}

TEST(no_kill_gives_a_torn_mixed_or_older_step)
{
    const char *kills = test_format("%ld", test_size(20, 1000));
    process job = process_run(JOB("-n", "3", "--max-restarts", kills, "--keep-dir", "state", "--keep-every", "3",
                                  "--report", "r.json", KEEP, "crash", kills));
    assert_status(job, 0);
    assert_lacks(job.err, "does not hold");
    ck_assert_int_eq(text_count(job.err, "was killed by SIGKILL"), test_size(20, 1000));
    json_auto_t *report = json_load_file("r.json", 0, NULL);
    int in_memory, on_disk;
    ck_assert_int_eq(json_unpack(report, "{s{si si}}", "kept", "memory_step", &in_memory, "disk_step", &on_disk), 0);
    ck_assert(in_memory > 0 && on_disk == in_memory);
}

TEST_ONCE(with_no_launcher_nothing_is_kept)
{
    process alone = process_run(ARGS(KEEP, "train", "2"));
    assert_status(alone, 0);
    ck_assert_str_eq(alone.out, "rank 0 restored -1\n");
}

TEST_ONCE(across_nodes_the_first_keep_warns_unless_there_is_a_folder)
{
    process job =
        process_run(JOB("--nnodes", "2", "--node-rank", "0", "--master-addr", "localhost", KEEP, "train", "3"));
    assert_status(job, 0);
    ck_assert_int_eq(text_count(job.err, "only keep_dir survives a restart"), 1);
}
