/* keep_dir: what comes to disk and when, what a later job gets back, and what a bad disk or folder does. */
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <sys/stat.h>

#include "base/scoped.h"
#include "support/process.h"

#define KEEP BIN_DIR "/rank_keep"
#define KEEPING "-n", "2", "--keep-dir", "state"
#define STEP_5 "state/step-00000005"

static process train(const char *to_step)
{
    process job = process_run(JOB(KEEPING, KEEP, "train", to_step));
    assert_status(job, 0);
    return job;
}

/* The paths that match, with a space after each. */
static char *list(const char *pattern)
{
    scoped(globfree) glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    char *text = test_format("%s", "");
    for (size_t i = 0; i < found.gl_pathc; i++)
        text = test_format("%s%s ", text, found.gl_pathv[i]);
    return text;
}

static void assert_restores(const char *step)
{
    process job = train("0");
    ck_assert_msg(text_count(job.out, test_format("restored %s\n", step)) == 2, "not step %s:\n%s", step, job.out);
}

TEST(a_new_job_goes_on_from_the_folder_and_says_so)
{
    ck_assert_str_eq(train("5").err, "");
    ck_assert_str_eq(list("state/*"), "state/step-00000004 " STEP_5 " ");
    process next = train("6");
    assert_contains(next.out, "rank 1 restored 5\n");
    assert_contains(next.err, "restoring step 5 from \"state\", written at 2");
    assert_contains(next.err, "rank_keep train 5\"\n");
}

TEST_ONCE(a_step_is_written_every_so_many_calls_and_status_says_which)
{
    process job = process_start(JOB(KEEPING, "-v", "--keep-every", "4", KEEP, "train_and_wait", "7"), NULL);
    process_await_out(&job, "is waiting", 2);
    process_await_err(&job, "step 4 is written", 1);
    assert_contains(process_run(ARGS(RANKRUN, "--status", test_format("%d", job.pid))).out,
                    "newest step in memory: 7, on disk: 4\n");
    kill(job.pid, SIGKILL);
    process_finish(&job);
    process_reap_orphans();
    assert_restores("4");
}

TEST_EACH_ONCE(sigterm_puts_the_newest_step_on_disk_without_waiting_for_the_ranks, 2)
{
    if (_i)
        setenv("IGNORE_SIGTERM", "1", 1);
    process job = process_start(JOB(KEEPING, "-v", "--grace", "1h", KEEP, "train_and_wait", "5"), NULL);
    process_await_out(&job, "is waiting", 2);
    kill(job.pid, SIGTERM);
    process_await_err(&job, "step 5 is written", 1);
    if (_i)
        kill(job.pid, SIGINT);
    ck_assert_int_eq(process_finish(&job), 128 + SIGTERM);
    assert_restores("5");
}

TEST_ONCE(no_kill_of_the_launcher_spoils_the_folder)
{
    uint64_t seed = 1;
    const char *newest = "";
    for (long left = test_size(12, 1000); left > 0; left--) {
        process job = process_start(JOB(KEEPING, "-v", "--keep-every", "1", KEEP, "train", "1000000000"), NULL);
        process_await_out(&job, "restored", 2);
        assert_contains(job.out,
                        test_format("restored %ld\n", *newest ? strtol(newest + strlen("state/step-"), NULL, 10) : -1));
        process_await_err(&job, " is written", (int)(left % 2));
        usleep((useconds_t)(test_random(&seed) % 20000));
        kill(job.pid, SIGKILL);
        process_finish(&job);
        process_reap_orphans();
        assert_lacks(job.err, "does not hold");
        for (const char *found = list("state/*/node-0"); (found = strstr(found, "state/")); found++)
            newest = found;
    }
    ck_assert(*newest);
}

static void flip_a_bit(const char *path)
{
    char byte;
    scoped_fd fd = open(path, O_RDWR);
    ck_assert_int_eq(pread(fd, &byte, 1, 9999), 1);
    byte ^= 1;
    ck_assert_int_eq(pwrite(fd, &byte, 1, 9999), 1);
}

static const char *damage(int how)
{
    switch (how) {
    case 0:
        flip_a_bit(STEP_5 "/node-0/rank-1.safetensors");
        return "rank-1.safetensors has changed since it was written";
    case 1:
        ck_assert_int_eq(truncate(STEP_5 "/node-0/common.safetensors", 100), 0);
        return "common.safetensors has 100 bytes";
    case 2:
        ck_assert_int_eq(unlink(STEP_5 "/node-0/rank-0.safetensors"), 0);
        return "cannot open rank-0.safetensors";
    case 3:
        ck_assert_int_eq(unlink(STEP_5 "/node-0/manifest.json"), 0);
        return "cannot open node-0/manifest.json";
    case 5:
        process_must_succeed(ARGS("sed", "-i", "s/rank-1/rank-7/", STEP_5 "/node-0/manifest.json"));
        return "manifest.json is not what was written";
    case 4:
        test_write_file(STEP_5 "/node-0/manifest.json", "{\"version\": 1, ");
        return "manifest.json is not what was written";
    default:
        test_write_file(STEP_5 "/node-0/manifest.json", "{\"version\": 2}");
        return "a newer rankrun wrote it";
    }
}

TEST_EACH_ONCE(a_damaged_step_is_refused_with_the_subfolder_to_remove, 7)
{
    train("5");
    const char *complaint = damage(_i);
    process job = process_run(JOB(KEEPING, KEEP, "train", "9"));
    assert_status(job, 1);
    assert_contains(job.err, complaint);
    assert_contains(job.err, "remove \"" STEP_5 "\" to go back to the step before");
    process_must_succeed(ARGS("rm", "-r", STEP_5));
    assert_restores("4");
}

TEST_ONCE(old_steps_are_pruned_and_files_that_are_not_ours_never_are)
{
    train("5");
    const char *others[] = {"state/notes.txt",
                            STEP_5 "/notes.txt",
                            STEP_5 "/node-0/rank-one.safetensors",
                            "state/step-1/node-0/manifest.json",
                            "state/step-00000002/model.safetensors",
                            "elsewhere/node-0/manifest.json",
                            "state/step-00000003/node-0/manifest.json",
                            "state/step-00000003/node-0/rank-0.safetensors"};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        test_write_file(others[i], "mine");
    ck_assert_int_eq(symlink("../elsewhere", "state/step-00000001"), 0);
    train("9");
    for (size_t i = 0; i < COUNT_OF(others); i++)
        ck_assert_str_eq(test_read_file(others[i]), "mine");
    ck_assert_str_eq(list("state/*/*/common.safetensors"),
                     "state/step-00000008/node-0/common.safetensors state/step-00000009/node-0/common.safetensors ");
}

TEST_ONCE(a_step_below_the_folders_newest_is_refused_and_the_same_one_replaces_it)
{
    train("5");
    process job = process_run(JOB(KEEPING, KEEP, "without_restore", "4"));
    assert_status(job, 1);
    assert_contains(job.err, "cannot keep step 4, since keep_dir \"state\" has step 5");
    process_must_succeed(JOB(KEEPING, KEEP, "without_restore", "5"));
    ck_assert_str_eq(list(STEP_5 "/*"), STEP_5 "/node-0 ");
    assert_contains(train("0").err, "without_restore 5");
}

TEST_ONCE(a_second_job_on_the_folder_is_refused_and_so_is_a_folder_that_cannot_be_made)
{
    process first = process_start(JOB(KEEPING, KEEP, "train_and_wait", "1"), NULL);
    process_await_out(&first, "is waiting", 2);
    process second = process_run(JOB(KEEPING, KEEP, "train", "1"));
    assert_status(second, 2);
    assert_contains(second.err, "another job is using keep_dir \"state\"");
    kill(first.pid, SIGTERM);
    process_finish(&first);
    process checked = process_run(JOB("--check", "--keep-dir", "state/.node-0.lock/below", KEEP));
    assert_status(checked, 2);
    assert_contains(checked.err, "cannot write to keep_dir");
}

TEST_ONCE(with_another_number_of_ranks_common_is_restored_and_own_is_refused)
{
    train("5");
    process_must_succeed(JOB("-n", "3", "--keep-dir", "state", KEEP, "common_alone"));
}

#define ON_NODE(node) "--nnodes", "2", "--node-rank", node, "--master-addr", "localhost", "--keep-dir", "state"

static process train_node(const char *node, const char *to_step)
{
    process job = process_run(JOB(ON_NODE(node), KEEP, "train", to_step));
    assert_status(job, 0);
    return job;
}

TEST_ONCE(nodes_that_stop_at_different_keeps_of_one_number_make_no_step)
{
    process_must_succeed(JOB(ON_NODE("0"), KEEP, "same_number", "3"));
    process_must_succeed(JOB(ON_NODE("1"), KEEP, "same_number", "2"));
    assert_restores("-1");
    process_must_succeed(JOB(ON_NODE("1"), KEEP, "same_number", "3"));
    assert_restores("1");
}

TEST_ONCE(a_folder_that_another_node_does_not_see_is_reported_and_does_not_fill_up)
{
    assert_contains(train_node("0", "2").err, "node 1 has not opened keep_dir");
    train_node("0", "4");
    train_node("0", "6");
    ck_assert_int_eq(text_count(list("state/*"), "step-"), 4);
}

TEST_ONCE(a_step_counts_only_when_every_nodes_files_are_in)
{
    train_node("0", "5");
    assert_contains(train_node("1", "4").out, "restored -1\n");
    ck_assert_str_eq(list("state/*4/*/*.safetensors"),
                     "state/step-00000004/node-0/common.safetensors "
                     "state/step-00000004/node-0/rank-0.safetensors state/step-00000004/node-1/rank-1.safetensors ");
    process again = train_node("0", "0");
    assert_contains(again.out, "rank 0 restored 4\n");
    assert_contains(again.err, STEP_5 "\" does not count");
    /* Node 0's step 5 is from the job before, and must not be completed by this one's. */
    assert_contains(train_node("1", "5").out, "rank 1 restored 4\n");
    assert_restores("4");
}

TEST_ONCE(a_disk_that_refuses_a_step_is_reported_and_costs_no_earlier_one)
{
    train("5");
    test_write_file("state/step-00000007", "a file in the way");
    test_write_file("state/step-00000008", "a file in the way");
    test_write_file("state/step-00000009", "a file in the way");
    process job = process_run(JOB(KEEPING, "--keep-every", "2", KEEP, "train", "9"));
    assert_status(job, 125);
    assert_contains(job.err, "step 9 was not written to \"state\": cannot create its subfolder");
    assert_restores("5");
}

/* The writer is held before it does anything, as a disk that hangs would hold it. */
TEST_EACH_ONCE(a_disk_that_hangs_stalls_neither_training_nor_ctrl_c, 2)
{
    process_trap_loaders();
    test_write_file("hold-loader", "");
    process job = process_start(
        JOB("--keep-dir", "fresh", "--keep-every", "2", "--grace", _i ? "1h" : "0.1s", KEEP, "train_and_wait", "50"),
        NULL);
    process_await_out(&job, "is waiting", 1);
    test_write_file("hold-loader", ""); /* for the last write, which takes the first one's place */
    kill(job.pid, SIGINT);
    process_await_err(&job, "stopped by SIGINT", 1);
    while (access("hold-loader", F_OK) == 0)
        usleep(1000);
    if (_i)
        kill(job.pid, SIGINT);
    ck_assert_int_eq(process_finish(&job), 128 + SIGINT);
    assert_contains(job.err, "step 4 was not written to \"fresh\": the disk is still busy with step 2");
    assert_contains(job.err, "step 50 was not written to \"fresh\": the job had to end first");
    ck_assert_int_le(text_count(job.err, "was not written"), 7);
}
