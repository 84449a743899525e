/* Jobs whose nodes torchrun places or restarts. A shell script stands in for it here, so that each test decides what
 * the rendezvous does; tests/python/test_torchrun.py runs the real one. */
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/scoped.h"
#include "support/process.h"

#define ELASTIC "--nnodes=1:4", "--rdzv-endpoint=localhost:7", "--report=report"

static const char show[] = BIN_DIR "/rank_engines";
static const char publish[] = BIN_DIR "/rank_publish";
static const char obey[] = BIN_DIR "/rank_obey";

/* `script` may call "round RANK NODES RESTARTS", which runs one worker, and "hold", which waits for ever. A worker may
 * be killed as it exits, and a leak check that is cut short so would add its complaint to torchrun's stderr. */
static void fake_torchrun(const char *script)
{
    test_write_file("python", test_format("#!/bin/sh\n"
                                          "case $2 in *find_spec*) exit 0 ;; esac\n"
                                          "shift 2; echo \"$*\" >arguments; env >variables; echo \"pid $$\" >pid\n"
                                          "while [ \"$1\" != --no-python ]; do shift; done\n"
                                          "worker=$2 flag=$3\n"
                                          "export MASTER_ADDR=head MASTER_PORT=4242 LSAN_OPTIONS=detect_leaks=0\n"
                                          "round() { RANK=$1 WORLD_SIZE=$2 TORCHELASTIC_RESTART_COUNT=$3 "
                                          "\"$worker\" \"$flag\"; }\n"
                                          "hold() { read -r _ <never; }\n"
                                          "%s\n",
                                          script));
    ck_assert(chmod("python", 0755) == 0 && mkfifo("never", 0600) == 0 && mkfifo("go", 0600) == 0);
    setenv("PYTHON_EXEC", "./python", 1);
}

static void assert_reported(const char *outcome, int exit_status)
{
    assert_contains(test_read_file("report"),
                    test_format("\"outcome\": \"%s\",\n  \"exit_status\": %d,", outcome, exit_status));
    ck_assert_int_eq(text_count(test_read_file("report"), "\"version\""), 1);
}

TEST(the_ranks_take_the_place_that_the_rendezvous_gives)
{
    fake_torchrun("round 2 3 1");
    setenv("PET_NPROC_PER_NODE", "2", 1);
    process job = process_run(JOB(ELASTIC, "--max-restarts=5", "--rdzv-id=x", "--rdzv-conf=a=b",
                                  "--exit-barrier-timeout=1m", show, "MASTER_ADDR", "MASTER_PORT", "PET_NPROC_PER_NODE",
                                  "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_MAX_RESTARTS"));
    assert_status(job, 0);
    assert_contains(job.out, "5/6 MASTER_ADDR=head MASTER_PORT=4242 PET_NPROC_PER_NODE=2 TORCHELASTIC_RUN_ID=x "
                             "TORCHELASTIC_RESTART_COUNT=1 TORCHELASTIC_MAX_RESTARTS=5\n");
    assert_contains(test_read_file("arguments"), "--nnodes=1:4 --nproc-per-node=1 --max-restarts=5 --rdzv-backend=c10d "
                                                 "--rdzv-endpoint=localhost:7 --rdzv-id=x --rdzv-conf=a=b ");
    assert_contains(test_read_file("variables"), "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1\n");
    assert_contains(test_read_file("variables"), "TORCH_ELASTIC_EXIT_BARRIER_TIMEOUT=60\n");
    assert_lacks(test_read_file("variables"), "PET_");
    assert_reported("succeeded", 0);
}

TEST(nodes_that_flags_have_placed_keep_their_place_through_restarts)
{
    fake_torchrun("round 0 2 0");
    process job = process_run(JOB("--nnodes=2", "--node-rank=1", "--master-addr=localhost", "--max-restarts=1", show,
                                  "MASTER_ADDR", "MASTER_PORT"));
    assert_status(job, 0);
    ck_assert_str_eq(job.out, "1/2 MASTER_ADDR=localhost MASTER_PORT=4242\n");
    assert_contains(test_read_file("arguments"), "--rdzv-endpoint=localhost:29500 ");
    assert_contains(test_read_file("arguments"), "--rdzv-conf=is_host=0,read_timeout=900,join_timeout=900 ");
    assert_contains(job.err, "this node has finished, and waits for the others");

    process_must_succeed(JOB("--nnodes=2", "--node-rank=1", "--master-addr=localhost", "--max-restarts=1",
                             "--rdzv-conf=close_timeout=1, timeout=5", show));
    assert_contains(test_read_file("arguments"), ",read_timeout=5,join_timeout=5,close_timeout=1, timeout=5 ");
}

TEST_ONCE(only_torchrun_restarts_and_the_last_attempt_gives_the_status)
{
    fake_torchrun("round 0 1 0; echo $? >statuses; round 0 2 1; echo $? >>statuses; echo Traceback >&2; exit 1");
    process job = process_run(
        ARGS(RANKRUN, ELASTIC, "--max-restarts=1", "sh", "-c", "echo $WORLD_SIZE; exit $((WORLD_SIZE + 6))"));
    assert_status(job, 8);
    ck_assert_str_eq(job.out, "1\n2\n");
    ck_assert_str_eq(test_read_file("statuses"), "7\n8\n");
    assert_lacks(job.err, "Traceback");
    assert_contains(job.err, "waiting for the other nodes, for restart 1 of 1\n");
    assert_lacks(job.err, "restart 2");
    assert_reported("failed", 8);
}

/* As torchrun does, it restarts after any status but 0. */
#define RESTART_ONCE "round 0 1 0 || round 0 1 1"

TEST_EACH_ONCE(ranks_that_have_succeeded_are_not_restarted_for_a_failed_write, 2)
{
    fake_torchrun(RESTART_ONCE "; echo $? >status");
    process job = process_run(ARGS("sh", "-c", _i == 0 ? "\"$@\" >/dev/full" : "\"$@\"", "sh", RANKRUN, ELASTIC,
                                   _i == 0 ? "-q" : "--report=/dev/full", "--max-restarts=1", "sh", "-c",
                                   "echo ran | tee -a runs"));
    assert_status(job, 125);
    ck_assert_str_eq(test_read_file("runs"), "ran\n");
    ck_assert_str_eq(test_read_file("status"), "0\n");
}

/* The first has one group, and the second three. */
static const char *const reused_policies[][2] = {{"cow"}, {"[ac]=shared", "b=readonly"}};

TEST_EACH_ONCE(a_bundle_for_reuse_passes_from_each_supervisor_to_the_next, COUNT_OF(reused_policies))
{
    fake_torchrun(RESTART_ONCE " || round 0 1 2");
    process job = process_run(
        JOB(ELASTIC, "-n2", "--max-restarts=2", publish, "reuse", "2", reused_policies[_i][0], reused_policies[_i][1]));
    assert_status(job, 0);
    assert_contains(job.out, "attempt 2 is done");
    assert_lacks(job.err, "does not hold");
}

TEST_ONCE(a_bundle_for_reuse_passes_on_from_a_supervisor_that_had_not_loaded_it)
{
    fake_torchrun(RESTART_ONCE);
    process_trap_loaders();
    process_must_succeed(JOB(ELASTIC, "--max-restarts=1", publish, "die_in_mid_load", "1", "a=shared"));
}

TEST_ONCE(bundles_for_reuse_whose_rules_the_next_round_spoils_are_dropped_with_a_warning)
{
    fake_torchrun("round 0 2 0 || round 0 1 1");
    process job = process_run(JOB(ELASTIC, "--max-restarts=1", publish, "reuse_in_a_smaller_job"));
    assert_status(job, 0);
    assert_contains(job.err, "what was loaded for reuse cannot be kept: policy: rank 1 is outside the job");
}

TEST_ONCE(a_failed_write_of_an_earlier_attempt_is_in_the_status_and_the_report)
{
    fake_torchrun(RESTART_ONCE);
    process job = process_run(ARGS("sh", "-c", "\"$@\" >/dev/full", "sh", RANKRUN, ELASTIC, "--max-restarts=1", "sh",
                                   "-c", "[ $TORCHELASTIC_RESTART_COUNT = 1 ] || { echo lost; exit 7; }"));
    assert_status(job, 125);
    assert_contains(test_read_file("report"), "\"write_errors\": [\n    \"cannot write to stdout");
}

TEST_ONCE(a_job_whose_output_nobody_reads_is_not_restarted)
{
    fake_torchrun(RESTART_ONCE);
    process_run(ARGS("sh", "-c", "\"$@\" | head -n 1", "sh", RANKRUN, ELASTIC, "--max-restarts=1", "sh", "-c",
                     "echo ran >>runs; exec yes"));
    ck_assert_str_eq(test_read_file("runs"), "ran\n");
    assert_reported("failed", 128 + SIGPIPE);
}

TEST_ONCE(a_change_of_members_stops_the_ranks_before_the_next_ones_start)
{
    fake_torchrun("exec 3<&0; RANK=0 WORLD_SIZE=1 \"$worker\" \"$flag\" <&3 & read -r _ <go; kill $!; round 1 2 0");
    process job = process_run(ARGS(RANKRUN, ELASTIC, "--signals-to-handle=SIGINT", "sh", "-c",
                                   "[ $RANK = 1 ] && exec echo new; sleep 1000 & trap 'echo old; exit' TERM; "
                                   "echo >go; wait"));
    assert_status(job, 0);
    ck_assert_str_eq(job.out, "old\nnew\n");
    assert_reported("succeeded", 0);
}

TEST(signals_reach_the_ranks_and_a_stop_is_followed_by_no_restart)
{
    fake_torchrun("round 0 1 0; round 0 1 1");
    process job = process_start(JOB(ELASTIC, "--max-restarts=1", obey, ":catch", ":ready", ":wait=2"), NULL);
    process_await_out(&job, "ready", 1);
    kill(job.pid, SIGUSR1);
    process_await_out(&job, test_format("got %02d\n", SIGUSR1), 1);
    kill(job.pid, SIGTERM);
    ck_assert_int_eq(process_finish(&job), 128 + SIGTERM);
    assert_contains(job.out, test_format("got %02d\n", SIGTERM));
    ck_assert_int_eq(text_count(job.out, "ready"), 1);
    assert_reported("stopped", 128 + SIGTERM);
}

/* Before its ranks start, and after they have finished. */
TEST_EACH(a_node_that_waits_for_the_others_says_so_and_can_be_stopped, 2)
{
    fake_torchrun(test_format("trap '' TERM; %s echo holding; hold", _i == 0 ? "" : "round 0 1 0;"));
    process job = process_start(JOB(ELASTIC, "-v", show), NULL);
    process_await_err(&job, "waiting for the other nodes at \"localhost:7\"", 1);
    process_await_err(&job, "holding", 1);
    kill(job.pid, SIGTERM);
    ck_assert_int_eq(process_finish(&job), 128 + SIGTERM);
    assert_reported("stopped", 128 + SIGTERM);
}

TEST_ONCE(a_supervisor_that_somebody_stopped_still_gives_the_ranks_their_signal)
{
    fake_torchrun("round 0 1 0");
    process job = process_start(
        ARGS(RANKRUN, ELASTIC, "sh", "-c", "sleep 1000 & trap 'echo saved; exit' TERM; echo pid $PPID; wait"), NULL);
    process_await_out(&job, "\n", 1);
    pid_t supervisor = process_pid_in(job.out);
    ck_assert_int_gt(supervisor, 1);
    kill(supervisor, SIGSTOP);
    process_await_state(supervisor, 'T');
    kill(job.pid, SIGTERM);
    ck_assert_int_eq(process_finish(&job), 128 + SIGTERM);
    assert_contains(job.out, "saved");
}

TEST_EACH_ONCE(the_timeout_is_for_the_whole_job, 2)
{
    fake_torchrun(_i == 0 ? "hold" : "while :; do round 0 1 0; done");
    process job = process_run(ARGS(RANKRUN, ELASTIC, "--max-restarts=9", "--timeout=200ms", "sleep", "1000"));
    assert_status(job, 124);
    assert_reported("timed_out", 124);
}

TEST_EACH_ONCE(a_torchrun_that_fails_ends_the_job_and_its_stderr_is_quoted, 2)
{
    fake_torchrun(test_format("%s printf '1\\n2\\n3\\nConnectionError: refused\\n' >&2; exit 1",
                              _i == 0 ? "" : "exec 3<&0; round 0 1 0 <&3 & read -r _ <go;"));
    process job = process_run(ARGS(RANKRUN, ELASTIC, "sh", "-c", "echo >go; exec sleep 1000"));
    assert_status(job, 125);
    assert_contains(job.err, "torchrun, which holds the rendezvous, exited with status 1");
    assert_contains(job.err, "-v shows all:\nrankrun:   | 2\nrankrun:   | 3\nrankrun:   | ConnectionError: refused\n");
    assert_reported("error", 125);
}

TEST_ONCE(a_restart_that_cannot_be_had_is_explained_and_the_ranks_status_stands)
{
    fake_torchrun("round 0 1 0; echo TimeoutError >&2; exit 1");
    process job = process_run(ARGS(RANKRUN, ELASTIC, "--max-restarts=1", "sh", "-c", "exit 7"));
    assert_status(job, 7);
    assert_contains(job.err, "| TimeoutError");
    assert_reported("failed", 7);
}

/* The guardian, the process that holds the rendezvous, torchrun, and the supervisor. */
TEST_EACH_ONCE(nothing_is_left_when_any_one_process_is_killed, 4)
{
    fake_torchrun("round 0 1 0");
    process job = process_start(ARGS(RANKRUN, ELASTIC, "sh", "-c", "sleep 1000 & echo pid $PPID; wait"), NULL);
    process_await_out(&job, "\n", 1);
    pid_t supervisor = process_pid_in(job.out);
    const pid_t victims[] = {job.pid, (pid_t)process_read_figure(supervisor, "status", "PPid:"),
                             process_pid_in(test_read_file("pid")), supervisor};
    ck_assert_int_gt(victims[_i], 1);
    kill(victims[_i], SIGKILL);
    ck_assert_int_eq(process_finish(&job), _i == 0 ? 128 + SIGKILL : 125);
    process_reap_orphans();
}

TEST_ONCE(a_plan_that_the_real_number_of_nodes_spoils_is_refused_then)
{
    fake_torchrun(RESTART_ONCE);
    process job = process_run(ARGS(RANKRUN, "--nnodes=2", "--rdzv-backend=c10d", "--rdzv-endpoint=localhost",
                                   "--max-restarts=1", "--report=report", "--stdin=1", "true"));
    assert_status(job, 2);
    ck_assert_int_eq(text_count(job.err, "rank 1 is outside the job"), 1);
    assert_reported("error", 2);
}

TEST_ONCE(without_torch_a_run_and_a_check_are_refused_and_a_dry_run_shows_the_rendezvous)
{
    setenv("PYTHON_EXEC", "false", 1);
    for (int is_check = 0; is_check < 2; is_check++) {
        process job = process_run(ARGS(RANKRUN, ELASTIC, is_check ? "--check" : "-v", "true"));
        assert_status(job, 2);
        assert_contains(job.err, "needs torchrun's rendezvous, and \"false\" has no torch");
    }
    assert_contains(process_run(ARGS(RANKRUN, ELASTIC, "--dry-run")).out,
                    "place: one of 1 to 4 nodes, placed by torchrun's rendezvous at \"localhost:7\"\n");
    assert_contains(process_run(ARGS(RANKRUN, ELASTIC, "--dry-run", "--json")).out, "\"max_node_count\": 4");
}

TEST(a_node_rank_needs_no_torch_but_a_0_that_every_node_may_have_is_pointed_out)
{
    setenv("PYTHON_EXEC", "false", 1);
    for (int rank = 0; rank < 2; rank++) {
        process job = process_run(JOB("--nnodes=2", "--rdzv-backend=c10d", "--rdzv-endpoint=localhost:7",
                                      test_format("--node-rank=%d", rank), show));
        ck_assert_str_eq(job.out, test_format("%d/2\n", rank));
        ck_assert_int_eq(text_count(job.err, "if every node is given 0"), rank == 0);
    }
}
