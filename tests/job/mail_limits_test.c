/* Sending and receiving at the limits on descriptors, and without the launcher's help. Root is exempt from the
 * kernel's cap on descriptors in flight, so these jobs run as another user. */
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>

#include "base/io.h"
#include "base/scoped.h"
#include "support/models.h"
#include "support/process.h"

#define LIMITS BIN_DIR "/rank_mail_limits"

enum {
    LIMIT = 200
};

static void as_user_with_low_limits(void)
{
    process_drop_root();
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, LIMIT});
}

static void as_user_with_low_soft_limit(void)
{
    process_drop_root();
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, 1024});
}

static void with_low_soft_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, limit.rlim_max});
}

static process start_limited(const char *const *argv)
{
    process_require_unprivileged();
    return process_start(argv, as_user_with_low_limits);
}

static void expect_success(process job)
{
    process_finish(&job);
    assert_status(job, 0);
}

/* 144 bundles wait, with 288 descriptors. */
static process start_idle_receiver(void)
{
    process job = start_limited(JOB("-n", "10", LIMITS, "idle_receiver"));
    process_await_out(&job, "full", 1);
    return job;
}

static pid_t find_supervisor(const process *job)
{
    pid_t supervisor;
    ck_assert_uint_eq(process_list_descendants(job->pid, &supervisor, 1), 1);
    return supervisor;
}

/* With no model, a holder is the supervisor's only child that is a copy of it. */
static pid_t find_holder(const process *job)
{
    pid_t pids[64];
    size_t count = process_list_descendants(find_supervisor(job), pids, COUNT_OF(pids));
    for (size_t i = 0; i < count; i++) {
        char name[32];
        if (io_read_text(test_format("/proc/%d/comm", pids[i]), name, sizeof name) > 0 && !strcmp(name, "rankrun\n"))
            return pids[i];
    }
    ck_abort_msg("no process holds bundles");
    return -1;
}

TEST(every_queue_can_be_full_at_once_whatever_the_limit)
{
    expect_success(start_limited(JOB("-n", "8", LIMITS, "all_to_all")));
}

TEST(spooled_bundles_outlive_their_senders)
{
    expect_success(start_limited(JOB("-n", "10", LIMITS, "senders_exit")));
}

TEST(bundles_wait_for_a_rank_that_is_yet_to_be_started)
{
    expect_success(start_limited(JOB("-n", "40", LIMITS, "senders_poll_and_exit")));
}

TEST(a_job_with_full_queues_leaves_room_for_another)
{
    WRITE_MODEL("model.safetensors", {"w", .shape = {4}});
    process first = start_idle_receiver();
    expect_success(start_limited(JOB("-n", "2", "--model", "model.safetensors", LIMITS, "model_then_all_to_all")));
    expect_success(first);
}

TEST(a_holder_ends_when_its_receiver_is_gone)
{
    process job = start_idle_receiver();
    pid_t holder = find_holder(&job);
    ck_assert(io_write_all(job.input_fd, "\n", 1));
    process_await_out(&job, "finalised", 1);
    process_await_state(holder, '\0');
    expect_success(job);
}

TEST(the_death_of_a_holder_fails_the_job)
{
    process job = start_idle_receiver();
    ck_assert_int_eq(kill(find_holder(&job), SIGKILL), 0);
    process_await_err(&job, "held queued bundles", 1);
    ck_assert_int_ne(process_finish(&job), 0);
}

TEST(other_programs_do_not_hold_a_job_to_its_soft_limit)
{
    process_require_unprivileged();
    expect_success(process_start(JOB("-n", "2", LIMITS, "over_the_soft_limit"), as_user_with_low_soft_limit));
}

TEST(every_wait_at_the_hard_limit_names_it_and_ends_with_it)
{
    WRITE_MODEL("model.safetensors", {"w", .shape = {4}});
    process first = start_limited(JOB("-n", "3", LIMITS, "over_the_hard_limit"));
    process_await_out(&first, "at the cap", 1);
    process second = start_limited(JOB("--model", "model.safetensors", LIMITS, "model_then_all_to_all"));
    process third = start_limited(JOB("-n", "2", LIMITS, "all_to_all"));
    process_await_err(&first, "rank 1 is waiting to send or receive: this user's processes have more descriptors", 1);
    process_await_err(&third, test_start_method_is("spawn") ? "waiting to send" : "waiting to fork the ranks", 1);
    process_await_err(&second, "waiting to hand the model over", 1);
    expect_success(first);
    expect_success(second);
    expect_success(third);
}

TEST_ONCE(a_publisher_that_waits_at_the_hard_limit_names_it)
{
    process job = start_limited(JOB("-n", "2", LIMITS, "publish_over_the_hard_limit"));
    process_await_err(&job, "rank 1 is waiting to send or receive: this user's processes have more descriptors", 1);
    expect_success(job);
}

static void expect_success_with_supervisor_stopped(process job)
{
    process_await_out(&job, "running", 1);
    pid_t supervisor = find_supervisor(&job);
    ck_assert_int_eq(kill(supervisor, SIGSTOP), 0);
    process_await_state(supervisor, 'T');
    expect_success(job);
}

TEST(timeouts_hold_while_the_supervisor_is_stopped)
{
    WRITE_MODEL("model.safetensors", {"w", .shape = {4}});
    expect_success_with_supervisor_stopped(
        process_start(JOB("-n", "2", "--model", "model.safetensors", LIMITS, "stopped_supervisor"), NULL));
}

TEST(a_stopped_supervisor_slows_a_flood_of_polls_and_holds_no_inbox_up)
{
    expect_success_with_supervisor_stopped(process_start(
        JOB("-n", "3", LIMITS, "unread_by_supervisor", test_format("%d", LIMIT / 8)), with_low_soft_limit));
}

TEST_EACH_ONCE(a_receive_from_any_rank_serves_the_senders_in_turn, 2)
{
    process_must_succeed(JOB("-n", _i ? "19" : "3", LIMITS, "senders_take_turns"));
}

TEST(taking_turns_leaves_the_receiver_its_descriptors)
{
    expect_success(start_limited(JOB("-n", "17", LIMITS, "shared_stream", "50")));
}
