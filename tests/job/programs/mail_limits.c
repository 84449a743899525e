/* Scenarios for the cap on descriptors in flight, the launcher's spool, and a launcher that does not answer. */
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <time.h>

#include "scenario.h"

enum {
    QUEUE_LENGTH = 16,
    MOST_FDS = 253 /* in one message */
};

#define LAUNCHER_GRACE_S 0.5

static void fill_queue(int to)
{
    for (int i = 0; i < QUEUE_LENGTH; i++)
        send_number(rank * QUEUE_LENGTH + i, to, i % 2 ? RANKRUN_COW : RANKRUN_READONLY);
}

static void empty_queue(int from)
{
    for (int i = 0; i < QUEUE_LENGTH; i++)
        REQUIRE(receive_number(from) == from * QUEUE_LENGTH + i);
}

/* Lets the test act, until it writes a byte or closes stdin. */
static void pause_for_test(const char *message)
{
    printf("%s\n", message);
    fflush(stdout);
    getchar();
}

static void *get_model(void *unused)
{
    rankrun_bundle *model;
    OK(rankrun_model(job, &model));
    rankrun_bundle_release(model);
    return unused;
}

static void all_to_all(void)
{
    for (int to = 0; to < world_size; to++)
        fill_queue(to);
    OK(rankrun_barrier(job));
    for (int from = 0; from < world_size; from++)
        empty_queue(from);
}

static void model_then_all_to_all(void)
{
    get_model(NULL);
    all_to_all();
}

static void senders_exit(void)
{
    if (rank > 0) {
        fill_queue(0);
        _exit(EXIT_SUCCESS);
    }
    await_departure();
    for (int from = world_size - 1; from > 0; from--)
        empty_queue(from);
    rankrun_bundle *none;
    REQUIRE(rankrun_recv(job, RANKRUN_ANY, FOREVER, &none) == RANKRUN_E_PEER_GONE);
}

/* Under spawn, many are gone before the last rank has been started. */
static void senders_poll_and_exit(void)
{
    int last = world_size - 1, each = QUEUE_LENGTH / 2;
    rankrun_bundle *bundle = make_numbers(7, 1, RANKRUN_READONLY);
    for (int sent = 0; rank < last && sent < each;) {
        rankrun_status status = rankrun_send(job, bundle, last, RANKRUN_COW, 0);
        REQUIRE(status == RANKRUN_OK || status == RANKRUN_E_TIMEOUT);
        sent += status == RANKRUN_OK;
    }
    for (int i = 0; rank == last && i < each * last; i++)
        REQUIRE(receive_number(RANKRUN_ANY) == 7);
    rankrun_bundle_release(bundle);
}

/* Rank 0 never receives. */
static void idle_receiver(void)
{
    if (rank > 0)
        fill_queue(0);
    OK(rankrun_barrier(job));
    if (rank > 0)
        return;
    pause_for_test("full");
    rankrun_finalize(job);
    pause_for_test("finalised");
}

static void senders_take_turns(void)
{
    if (rank > 0)
        fill_queue(0);
    OK(rankrun_barrier(job));
    for (int round = 0; rank == 0 && round < QUEUE_LENGTH; round++) {
        for (int i = 1; i < world_size; i++)
            REQUIRE(receive_number(RANKRUN_ANY) % QUEUE_LENGTH == round);
    }
}

/* Each shared bundle that is read ahead holds a descriptor. The senders keep their queues full. */
static void shared_stream(void)
{
    int each = 4 * QUEUE_LENGTH, before = count_descriptors();
    for (int i = 0; rank > 0 && i < each; i++)
        send_number(i, 0, RANKRUN_SHARED);
    for (int i = 0; rank == 0 && i < each * (world_size - 1); i++) {
        receive_number(RANKRUN_ANY);
        REQUIRE(count_descriptors() < before + scenario_number);
    }
}

/* The test stops the supervisor at the pause. From then on another thread of each rank waits for it. */
static void stopped_supervisor(void)
{
    rankrun_bundle *bundle = make_numbers(7, 1, RANKRUN_COW), *none;
    OK(rankrun_barrier(job));
    if (rank == 0)
        pause_for_test("running");
    OK(rankrun_barrier(job));
    pthread_t waiter;
    REQUIRE(pthread_create(&waiter, NULL, get_model, NULL) == 0);
    FAILS(rankrun_recv(job, RANKRUN_ANY, 20, &none), RANKRUN_E_TIMEOUT, "no bundle");
    OK(rankrun_barrier(job));
    OK(rankrun_send(job, bundle, 1 - rank, RANKRUN_COW, 0));
    OK(rankrun_send(job, bundle, 1 - rank, RANKRUN_COW, 20));
    OK(rankrun_barrier(job));
    FAILS(rankrun_recv(job, 1 - rank, 0, &none), RANKRUN_E_TIMEOUT, "launcher, which does not answer");
    FAILS(rankrun_recv(job, RANKRUN_ANY, 20, &none), RANKRUN_E_TIMEOUT, "launcher, which does not answer");
    OK(rankrun_barrier(job));
    if (rank == 0)
        REQUIRE(kill(getppid(), SIGCONT) == 0);
    REQUIRE(receive_number(1 - rank) == 7 && receive_number(RANKRUN_ANY) == 7);
    pthread_join(waiter, NULL);
    rankrun_bundle_release(bundle);
}

static double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* The test stops the supervisor at the pause. By then only rank 2 has a route to rank 0's inbox. */
static void unread_by_supervisor(void)
{
    rankrun_bundle *bundle = make_numbers(1, 1, RANKRUN_COW);
    if (rank == 2)
        send_number(2, 0, RANKRUN_COW);
    if (rank == 0) {
        REQUIRE(receive_number(2) == 2);
        pause_for_test("running");
    }
    OK(rankrun_barrier(job));
    if (rank == 2)
        send_number(2, 0, RANKRUN_COW);
    int count = (int)scenario_number / 2 + 1; /* one more than the job's share of descriptors allows */
    double began_s = now_s();
    for (int i = 0; rank == 1 && i < count; i++)
        OK(rankrun_send(job, bundle, 0, RANKRUN_COW, 0));
    REQUIRE(rank != 1 || now_s() - began_s >= LAUNCHER_GRACE_S);
    OK(rankrun_barrier(job));
    if (rank == 0)
        REQUIRE(receive_number(RANKRUN_ANY) == 2 && kill(getppid(), SIGCONT) == 0);
    for (int i = 0; rank == 0 && i < count; i++)
        REQUIRE(receive_number(RANKRUN_ANY) == 1);
    rankrun_bundle_release(bundle);
}

/* Does what another program might: leaves more descriptors in a socket than the limit. Returns that socket. */
static int exceed_the_cap(void)
{
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0);
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(MOST_FDS * sizeof(int))];
    } control;
    memset(&control, 0, sizeof control); /* each is a copy of stdin */
    control.header.cmsg_len = CMSG_LEN(MOST_FDS * sizeof(int));
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    struct msghdr message = {
        .msg_iov = &(struct iovec){"", 1}, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    REQUIRE(sendmsg(ends[0], &message, 0) == 1);
    close(ends[0]);
    return ends[1];
}

static void over_the_soft_limit(void)
{
    struct rlimit before, after;
    REQUIRE(getrlimit(RLIMIT_NOFILE, &before) == 0 && before.rlim_cur < MOST_FDS);
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    int unread_fd = rank == 0 ? exceed_the_cap() : -1;
    OK(rankrun_barrier(job));
    all_to_all();
    REQUIRE(getrlimit(RLIMIT_NOFILE, &after) == 0 && after.rlim_cur == before.rlim_cur);
    REQUIRE(sigpending(&signals) == 0 && !sigismember(&signals, SIGCHLD) && waitpid(-1, NULL, WNOHANG | __WALL) < 0);
    OK(rankrun_barrier(job));
    if (rank == 0)
        close(unread_fd);
}

/* Rank 0 holds the user at the cap until the test has seen the warning. Rank 1 has bundles in the spool by then. */
static void over_the_hard_limit(void)
{
    if (rank == 2)
        fill_queue(1);
    OK(rankrun_barrier(job));
    int unread_fd = rank == 0 ? exceed_the_cap() : -1;
    OK(rankrun_barrier(job));
    rankrun_bundle *bundle = make_numbers(7, 1, RANKRUN_COW), *got;
    if (rank == 1) {
        rankrun_status status;
        int count = 0;
        do { /* until the launcher, however slow, has been refused a bundle */
            status = rankrun_recv(job, 2, 0, &got);
            count += status == RANKRUN_OK;
            rankrun_bundle_release(got);
        } while (status == RANKRUN_OK || strstr(rankrun_last_error(), "does not answer"));
        FAILS(status, RANKRUN_E_TIMEOUT, "ulimit -Hn");
        FAILS(rankrun_send(job, bundle, 0, RANKRUN_COW, 0), RANKRUN_E_TIMEOUT, "ulimit -Hn");
        OK(rankrun_send(job, bundle, 0, RANKRUN_COW, FOREVER));
        for (; count < QUEUE_LENGTH; count++)
            REQUIRE(receive_number(2) == 2 * QUEUE_LENGTH + count);
    } else if (rank == 0) {
        pause_for_test("at the cap");
        close(unread_fd);
        REQUIRE(receive_number(1) == 7);
    }
    rankrun_bundle_release(bundle);
}

/* Rank 0 holds the user at the cap until the test has seen the warning. */
static void publish_over_the_hard_limit(void)
{
    int unread_fd = rank == 0 ? exceed_the_cap() : -1;
    OK(rankrun_barrier(job));
    rankrun_bundle *bundle = make_numbers(7, 1, RANKRUN_COW);
    if (rank == 0) {
        pause_for_test("at the cap");
        close(unread_fd);
    } else {
        OK(rankrun_publish(job, "seven", bundle, NULL, 0));
    }
    rankrun_bundle_release(bundle);
    OK(rankrun_lookup(job, "seven", 1, FOREVER, &bundle));
    REQUIRE(*numbers_of(bundle, "x") == 7);
    rankrun_bundle_release(bundle);
}

int main(int argc, char **argv)
{
    static const scenario scenarios[] = {
        {"all_to_all", all_to_all},
        {"model_then_all_to_all", model_then_all_to_all},
        {"senders_exit", senders_exit},
        {"senders_poll_and_exit", senders_poll_and_exit},
        {"idle_receiver", idle_receiver},
        {"senders_take_turns", senders_take_turns},
        {"shared_stream", shared_stream},
        {"stopped_supervisor", stopped_supervisor},
        {"unread_by_supervisor", unread_by_supervisor},
        {"over_the_soft_limit", over_the_soft_limit},
        {"over_the_hard_limit", over_the_hard_limit},
        {"publish_over_the_hard_limit", publish_over_the_hard_limit},
        {NULL, NULL},
    };
    return scenario_main(argc, argv, scenarios);
}
