/* The job's state machine, alone: in set cases, and in a seeded random world that obeys its orders. */
#include <signal.h>

#include "supervision/lifecycle.h"
#include "support/harness.h"

static lifecycle life;

static void step(lifecycle_event_kind kind)
{
    lifecycle_step(&life, (lifecycle_event){.kind = kind});
}

static void step_signal(lifecycle_event_kind kind, int signal_number)
{
    lifecycle_step(&life, (lifecycle_event){.kind = kind, .signal = signal_number});
}

static void rank_exits(int rank, int status, lifecycle_blame blame, int awaited)
{
    lifecycle_step(&life,
                   (lifecycle_event){
                       .kind = EVENT_RANK_EXITED, .rank = rank, .status = status, .blame = blame, .awaited = awaited});
}

static void run_ranks(int count, int max_restarts)
{
    lifecycle_begin(&life, max_restarts);
    ck_assert(lifecycle_take_orders(&life).start_attempt);
    for (int i = 0; i < count; i++)
        step(EVENT_RANK_STARTED);
    step(EVENT_ALL_STARTED);
}

TEST(a_failure_brings_sigterm_and_after_the_grace_sigkill)
{
    run_ranks(2, 0);
    rank_exits(1, 3, BLAME_OWN, -1);
    lifecycle_orders orders = lifecycle_take_orders(&life);
    ck_assert(orders.signal == SIGTERM && orders.timer == TIMER_GRACE);
    step(EVENT_TIMER);
    ck_assert_int_eq(lifecycle_take_orders(&life).signal, SIGKILL);
    rank_exits(0, 137, BLAME_SIGNALLED, -1);
    ck_assert(life.phase == PHASE_SWEEPING && lifecycle_exit_status(&life) == 3);
}

TEST(after_a_ranks_timeout_the_others_are_inspected_before_they_are_signalled)
{
    run_ranks(3, 0);
    lifecycle_step(&life, (lifecycle_event){EVENT_RANK_EXITED, 1, 3, BLAME_OWN, .has_timed_out = true});
    rank_exits(0, 1, BLAME_PEER_GONE, AWAIT_ANY);
    lifecycle_orders orders = lifecycle_take_orders(&life);
    ck_assert(orders.inspect && orders.signal == 0);
    step(EVENT_INSPECTED);
    orders = lifecycle_take_orders(&life);
    ck_assert(!orders.inspect && orders.signal == SIGTERM && orders.timer == TIMER_GRACE);
    ck_assert_int_eq(lifecycle_exit_status(&life), 3);
}

TEST(a_stop_signal_does_not_wait_for_an_inspection)
{
    run_ranks(2, 0);
    step(EVENT_TIMEOUT);
    ck_assert(lifecycle_take_orders(&life).inspect);
    step_signal(EVENT_STOP, SIGINT);
    ck_assert_int_eq(lifecycle_take_orders(&life).signal, SIGINT);
    step(EVENT_INSPECTED);
    ck_assert(!lifecycle_has_orders(&life));
}

TEST(saving_has_no_limit_until_the_job_is_told_to_end)
{
    run_ranks(1, 1);
    life.must_save = true;
    ck_assert(!lifecycle_wants_save(&life));
    rank_exits(0, 0, BLAME_OWN, AWAIT_NONE);
    ck_assert(lifecycle_wants_save(&life));
    step(EVENT_SWEPT);
    step(EVENT_DRAINED);
    ck_assert(life.phase == PHASE_SAVING && lifecycle_take_orders(&life).timer == TIMER_OFF);
    step_signal(EVENT_STOP, SIGINT);
    ck_assert_int_eq(lifecycle_take_orders(&life).timer, TIMER_SAVE);
    step(EVENT_TIMER);
    ck_assert_int_eq(life.phase, PHASE_DONE);
}

TEST(a_peer_that_left_gets_a_moment_to_exit_with_its_own_status)
{
    run_ranks(4, 0);
    rank_exits(0, 1, BLAME_PEER_GONE, 1);
    rank_exits(1, 1, BLAME_PEER_GONE, 2);
    lifecycle_orders orders = lifecycle_take_orders(&life);
    ck_assert(orders.signal == 0 && orders.timer == TIMER_SETTLE);
    rank_exits(2, 9, BLAME_OWN, -1);
    ck_assert(lifecycle_take_orders(&life).signal == SIGTERM && lifecycle_exit_status(&life) == 9);
}

TEST(a_rank_that_only_printed_words_of_a_lost_peer_is_blamed_before_one_that_surely_lost_it)
{
    run_ranks(3, 0);
    rank_exits(0, 1, BLAME_PEER_GONE, AWAIT_ANY);
    rank_exits(1, 2, BLAME_UNSURE, AWAIT_ANY);
    ck_assert(life.phase == PHASE_SETTLING && life.failed_rank == 1);
    rank_exits(2, 3, BLAME_OWN, AWAIT_ANY);
    ck_assert_int_eq(lifecycle_exit_status(&life), 3);
}

TEST_EACH(a_later_exit_is_the_first_failure_only_if_the_rank_told_an_earlier_time, 2)
{
    run_ranks(3, 0);
    lifecycle_step(&life, (lifecycle_event){.kind = EVENT_RANK_EXITED, .rank = 0, .status = 3, .failed_ns = 20});
    lifecycle_step(
        &life, (lifecycle_event){.kind = EVENT_RANK_EXITED, .rank = 1, .status = 1, .failed_ns = 10, .is_timed = _i});
    lifecycle_step(
        &life, (lifecycle_event){.kind = EVENT_RANK_EXITED, .rank = 2, .status = 1, .failed_ns = 30, .is_timed = true});
    ck_assert_int_eq(life.failed_rank, _i);
}

TEST(a_timeout_keeps_the_status_of_a_job_that_had_failed_for_good)
{
    for (int max_restarts = 0; max_restarts < 2; max_restarts++) {
        run_ranks(2, max_restarts);
        rank_exits(1, 3, BLAME_OWN, -1);
        step(EVENT_TIMEOUT);
        ck_assert_int_eq(lifecycle_exit_status(&life), max_restarts == 0 ? 3 : 124);
        ck_assert(!lifecycle_will_restart(&life));
    }
}

enum {
    RANKS = 4,
    MAX_RESTARTS = 2
};

typedef struct {
    uint64_t seed;
    bool is_running[RANKS];
    int started, attempts, ended_attempts;
    int signal_sent;
    lifecycle_timer timer;
    int first_own_failure;
    bool is_inspecting, has_failure, must_not_restart;
    int stop_signal;
} world;

static int pick(world *self, int choices)
{
    return (int)(test_random(&self->seed) % (uint64_t)choices);
}

static void obey(world *self)
{
    lifecycle_orders orders = lifecycle_take_orders(&life);
    if (orders.timer != TIMER_UNCHANGED)
        self->timer = orders.timer;
    if (orders.signal != 0) {
        ck_assert_msg(orders.signal != self->signal_sent && self->signal_sent != SIGKILL, "a signal was repeated");
        self->signal_sent = orders.signal;
    }
    self->is_inspecting |= orders.inspect;
    self->ended_attempts += orders.end_attempt;
    if (!orders.start_attempt)
        return;
    ck_assert(!self->must_not_restart && (self->attempts == 0 || self->has_failure));
    ck_assert(self->attempts == self->ended_attempts && self->attempts <= MAX_RESTARTS);
    *self = (world){.seed = self->seed, .attempts = self->attempts + 1, .ended_attempts = self->ended_attempts};
}

static void end_rank(world *self, int rank, int status)
{
    int peer = pick(self, 2 * RANKS);
    lifecycle_blame blame = self->signal_sent ? BLAME_SIGNALLED : peer < RANKS ? BLAME_PEER_GONE : BLAME_OWN;
    self->is_running[rank] = false;
    self->has_failure |= status != 0;
    if (blame == BLAME_OWN && self->first_own_failure == 0)
        self->first_own_failure = status;
    int awaited = peer < RANKS && self->is_running[peer] ? peer : -1;
    lifecycle_step(&life,
                   (lifecycle_event){EVENT_RANK_EXITED, rank, status, blame, awaited, .has_timed_out = !pick(self, 4)});
}

static void disturb(world *self)
{
    int choice = pick(self, 60), rank = pick(self, RANKS);
    self->must_not_restart |= choice < 4;
    if (choice < 2) {
        int number = choice == 0 ? SIGINT : SIGTERM;
        self->stop_signal = self->stop_signal ? self->stop_signal : number;
        step_signal(pick(self, 3) ? EVENT_STOP : EVENT_KILL, number);
    } else if (choice == 2) {
        step(EVENT_TIMEOUT);
    } else if (choice == 3) {
        lifecycle_step(&life, (lifecycle_event){.kind = EVENT_BROKEN, .status = 125});
    } else if (self->is_running[rank]) {
        end_rank(self, rank, pick(self, 3) ? 0 : 1 + pick(self, 100));
    }
}

/* Ranks here ignore every signal but SIGKILL, so a missing order or timer shows as a job that cannot go on. */
static void proceed(world *self)
{
    int running = 0;
    while (running < RANKS && !self->is_running[running])
        running++;
    if (life.phase == PHASE_RUNNING && self->started < RANKS) {
        self->is_running[self->started++] = true;
        step(EVENT_RANK_STARTED);
        if (self->started == RANKS)
            step(EVENT_ALL_STARTED);
    } else if (self->is_inspecting) {
        self->is_inspecting = false;
        step(EVENT_INSPECTED);
    } else if (life.phase >= PHASE_SWEEPING) {
        ck_assert_int_eq(running, RANKS);
        step(life.phase == PHASE_SWEEPING ? EVENT_SWEPT : EVENT_DRAINED);
    } else if (self->signal_sent == SIGKILL || (!self->has_failure && !self->must_not_restart)) {
        ck_assert_int_lt(running, RANKS);
        end_rank(self, running, self->signal_sent ? 137 : 0);
    } else {
        ck_assert_msg(self->timer > TIMER_OFF, "nothing would end the job");
        self->timer = TIMER_OFF;
        step(EVENT_TIMER);
    }
}

TEST(every_random_job_ends_with_the_right_status)
{
    for (uint64_t seed = 0; seed < 3000; seed++) {
        world self = {.seed = seed};
        lifecycle_begin(&life, MAX_RESTARTS);
        for (obey(&self); life.phase != PHASE_DONE; obey(&self))
            (pick(&self, 2) ? disturb : proceed)(&self);
        int status = lifecycle_exit_status(&life);
        ck_assert_int_eq(self.attempts, self.ended_attempts);
        ck_assert_int_eq(status != 0, self.has_failure || self.must_not_restart);
        if (self.stop_signal != 0)
            ck_assert_int_eq(status, 128 + self.stop_signal);
        if (!self.must_not_restart && self.has_failure)
            ck_assert(self.attempts == MAX_RESTARTS + 1 &&
                      (!self.first_own_failure || status == self.first_own_failure));
    }
}
