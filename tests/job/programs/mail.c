/* Scenarios for what rankrun_send() and rankrun_recv() deliver. */
#include <linux/sockios.h>
#include <signal.h>
#include <sys/ioctl.h>

#include "scenario.h"

enum {
    QUEUE_LENGTH = 16,
    LARGE = 1 << 20
};

static void sender_exits_first(void)
{
    if (rank == 0) {
        for (rankrun_policy policy = RANKRUN_COW; policy <= RANKRUN_SHARED; policy++) {
            rankrun_bundle *bundle = make_numbers(1, LARGE, RANKRUN_SHARED);
            OK(rankrun_send(job, bundle, 1, policy, FOREVER));
            numbers_of(bundle, "x")[LARGE - 1] = 2;
            rankrun_bundle_release(bundle);
        }
        _exit(EXIT_SUCCESS);
    }
    await_departure();
    rankrun_bundle *bundle;
    for (rankrun_policy policy = RANKRUN_COW; policy <= RANKRUN_SHARED; policy++) {
        bundle = receive(0);
        REQUIRE(rankrun_bundle_at(bundle, 0)->policy == policy && rankrun_bundle_sender(bundle) == 0);
        REQUIRE(numbers_of(bundle, "x")[LARGE - 1] == (policy == RANKRUN_SHARED ? 2 : 1));
        rankrun_bundle_release(bundle);
    }
    FAILS(rankrun_recv(job, 0, FOREVER, &bundle), RANKRUN_E_PEER_GONE, "rank 0");
    FAILS(rankrun_recv(job, RANKRUN_ANY, FOREVER, &bundle), RANKRUN_E_PEER_GONE, "rank 0");
}

static void mixed_contents(void)
{
    static const uint8_t bytes[] = {1, 2, 3};
    static const double reals[] = {0.5, -2};
    const rankrun_spec specs[] = {
        {"tied", RANKRUN_F64, 1, (int64_t[]){2}, NULL, "reals"},
        {"reals", RANKRUN_F64, 1, (int64_t[]){2}, reals, NULL},
        {"empty", RANKRUN_BF16, 2, (int64_t[]){4, 0}, NULL, NULL},
        {"bytes", RANKRUN_U8, 1, (int64_t[]){3}, bytes, NULL},
        {"zero", RANKRUN_I64, 0, NULL, NULL, NULL},
    };
    for (rankrun_policy policy = RANKRUN_COW; policy <= RANKRUN_SHARED; policy++) {
        rankrun_bundle *made, *nothing;
        OK(rankrun_bundle_create(specs, 5, policy, RANKRUN_CPU, &made));
        OK(rankrun_bundle_create(NULL, 0, policy, RANKRUN_CPU, &nothing));
        OK(rankrun_send(job, made, (rank + 1) % world_size, policy, FOREVER));
        OK(rankrun_send(job, nothing, (rank + 1) % world_size, policy, FOREVER));
        rankrun_bundle *got = receive(RANKRUN_ANY), *got_nothing = receive(RANKRUN_ANY);
        const rankrun_tensor *empty = rankrun_bundle_find(got, "empty");
        REQUIRE(rankrun_bundle_count(got) == 5 && rankrun_bundle_count(got_nothing) == 0);
        REQUIRE(empty->data == NULL && empty->dtype == RANKRUN_BF16 && empty->ndim == 2 && empty->shape[0] == 4);
        REQUIRE(numbers_of(got, "tied") == numbers_of(got, "reals") && *numbers_of(got, "zero") == 0);
        REQUIRE(((double *)numbers_of(got, "tied"))[1] == reals[1] && memcmp(numbers_of(got, "bytes"), bytes, 3) == 0);
        REQUIRE(rankrun_bundle_sender(made) == -1);
        rankrun_bundle_release(made);
        rankrun_bundle_release(nothing);
        rankrun_bundle_release(got);
        rankrun_bundle_release(got_nothing);
    }
}

/* Rank 0 to 1 to 2, under each policy. Ranks 0 and 1 both write after they have sent. */
static void forwarding(void)
{
    for (rankrun_policy policy = RANKRUN_COW; policy <= RANKRUN_SHARED; policy++) {
        rankrun_bundle *bundle = rank == 0 ? make_numbers(7, 2, RANKRUN_SHARED) : receive(rank - 1);
        int64_t *numbers = numbers_of(bundle, "x");
        if (rank < 2)
            OK(rankrun_send(job, bundle, rank + 1, policy, FOREVER));
        if (rank == 0 || (rank == 1 && policy != RANKRUN_READONLY))
            numbers[rank] = 8;
        OK(rankrun_barrier(job));
        int64_t expected = policy == RANKRUN_SHARED ? 8 : 7;
        REQUIRE(rank < 2 || (numbers[0] == expected && numbers[1] == expected));
        rankrun_bundle_release(bundle);
    }
}

/* Rank 1's rules: a is shared, b is readonly, c is cloned, and d is left to the default. */
static void configured(void)
{
    int64_t count = LARGE / 8;
    const rankrun_spec specs[] = {{"a", RANKRUN_I64, 1, &count, NULL, NULL},
                                  {"b", RANKRUN_I64, 1, &count, NULL, NULL},
                                  {"c", RANKRUN_I64, 1, &count, NULL, NULL},
                                  {"d", RANKRUN_I64, 1, &count, NULL, NULL}};
    const rankrun_policy expected[] = {RANKRUN_SHARED, RANKRUN_READONLY, RANKRUN_CLONE, RANKRUN_COW};
    rankrun_bundle *bundle = NULL;
    if (rank == 0) {
        OK(rankrun_bundle_create(specs, 4, RANKRUN_COW, RANKRUN_CPU, &bundle));
        FAILS(rankrun_send(job, bundle, 1, RANKRUN_CONFIGURED, FOREVER), RANKRUN_E_INVALID,
              "\"a\" cannot be sent as shared");
        rankrun_bundle_release(bundle);
        OK(rankrun_bundle_create(specs, 4, RANKRUN_SHARED, RANKRUN_CPU, &bundle));
        for (int i = 0; i < 4; i++)
            *numbers_of(bundle, specs[i].name) = i + 1;
        OK(rankrun_send(job, bundle, 1, RANKRUN_CONFIGURED, FOREVER));
        for (int i = 0; i < 4; i++)
            *numbers_of(bundle, specs[i].name) = -1;
    }
    OK(rankrun_barrier(job));
    if (rank == 1) {
        bundle = receive(0);
        for (int i = 0; i < 4; i++) {
            REQUIRE(rankrun_bundle_at(bundle, (size_t)i)->policy == expected[i]);
            REQUIRE(*numbers_of(bundle, specs[i].name) == (i == 0 ? -1 : i + 1));
        }
    }
    rankrun_bundle_release(bundle);
}

static ino_t file_behind(const void *address)
{
    char start[32];
    snprintf(start, sizeof start, "%lx-", (unsigned long)address);
    FILE *maps = fopen("/proc/self/maps", "re");
    REQUIRE(maps);
    char line[512], inode[32] = "0";
    while (fgets(line, sizeof line, maps)) {
        if (strncmp(line, start, strlen(start)) == 0)
            REQUIRE(sscanf(line, "%*s %*s %*s %*s %31s", inode) == 1);
    }
    fclose(maps);
    return strtoul(inode, NULL, 10);
}

static void readonly_is_not_copied(void)
{
    rankrun_bundle *made = make_numbers(3, LARGE, RANKRUN_READONLY);
    OK(rankrun_send(job, made, rank, RANKRUN_COW, 0));
    int descriptors = count_descriptors();
    rankrun_bundle *got = receive(rank);
    REQUIRE(count_descriptors() <= descriptors + 1); /* its inbox */
    REQUIRE(file_behind(numbers_of(got, "x")) != 0 &&
            file_behind(numbers_of(got, "x")) == file_behind(numbers_of(made, "x")));
    *numbers_of(got, "x") = 4;
    REQUIRE(*numbers_of(made, "x") == 3);
    rankrun_bundle_release(made);
    rankrun_bundle_release(got);
}

/* Rank 0's rules clone the two small tensors, which lie on either side of the large one. */
static void scattered_clones(void)
{
    const rankrun_spec specs[] = {{"a", RANKRUN_I64, 0, NULL, NULL, NULL},
                                  {"b", RANKRUN_I64, 1, (int64_t[]){LARGE}, NULL, NULL},
                                  {"c", RANKRUN_I64, 0, NULL, NULL, NULL}};
    rankrun_bundle *made;
    OK(rankrun_bundle_create(specs, 3, RANKRUN_READONLY, RANKRUN_CPU, &made));
    OK(rankrun_send(job, made, rank, RANKRUN_CONFIGURED, 0));
    rankrun_bundle *got = receive(rank);
    REQUIRE(numbers_of(got, "c") - numbers_of(got, "a") < LARGE);
    rankrun_bundle_release(made);
    rankrun_bundle_release(got);
}

static void bounded_queue(void)
{
    rankrun_bundle *bundle = make_numbers(0, 1, RANKRUN_CLONE), *none;
    int64_t *number = numbers_of(bundle, "x");
    FAILS(rankrun_recv(job, 1, 0, &none), RANKRUN_E_TIMEOUT, "rank 1");
    for (; rank == 0 && *number < QUEUE_LENGTH; ++*number)
        OK(rankrun_send(job, bundle, 1, RANKRUN_COW, 0));
    if (rank == 0)
        FAILS(rankrun_send(job, bundle, 1, RANKRUN_COW, 10), RANKRUN_E_TIMEOUT, "rank 1 has not received");
    OK(rankrun_barrier(job));
    if (rank == 0)
        OK(rankrun_send(job, bundle, 1, RANKRUN_COW, FOREVER));
    for (int i = 0; rank == 1 && i <= QUEUE_LENGTH; i++)
        REQUIRE(receive_number(0) == i);
    rankrun_bundle_release(bundle);
}

static void bad_arguments(void)
{
    rankrun_bundle *bundle = make_numbers(0, 1, RANKRUN_COW), *none;
    FAILS(rankrun_send(job, bundle, world_size, RANKRUN_COW, 0), RANKRUN_E_INVALID, "there is no rank");
    FAILS(rankrun_send(job, bundle, RANKRUN_ANY, RANKRUN_COW, 0), RANKRUN_E_INVALID, "there is no rank");
    FAILS(rankrun_send(job, bundle, 0, (rankrun_policy)9, 0), RANKRUN_E_INVALID, "not a policy");
    FAILS(rankrun_send(job, bundle, 0, RANKRUN_SHARED, 0), RANKRUN_E_INVALID, "holds it as cow");
    FAILS(rankrun_send(job, NULL, 0, RANKRUN_COW, 0), RANKRUN_E_INVALID, "NULL");
    FAILS(rankrun_recv(job, -2, 0, &none), RANKRUN_E_INVALID, "there is no rank");
    FAILS(rankrun_recv(job, RANKRUN_ANY, 0, &none), RANKRUN_E_TIMEOUT, "no bundle");
    rankrun_bundle_release(bundle);
}

/* What this process's sockets have sent and nobody has received or thrown away. */
static int bytes_in_flight(void)
{
    int total = 0;
    for (int fd = STDERR_FILENO + 1, bytes; fd < 64; fd++)
        total += ioctl(fd, SIOCOUTQ, &bytes) == 0 ? bytes : 0;
    return total;
}

/* Rank 1 leaves a child that has its sockets open, and exits with a full queue. */
static void receiver_dies(void)
{
    if (rank == 1) {
        receive_number(0);
        if (fork() == 0)
            pause();
        OK(rankrun_barrier(job));
        _exit(EXIT_SUCCESS);
    }
    send_number(0, 1, RANKRUN_COW);
    rankrun_bundle *bundle = make_numbers(0, 1, RANKRUN_SHARED);
    for (int i = 0; i < QUEUE_LENGTH; i++)
        OK(rankrun_send(job, bundle, 1, RANKRUN_COW, FOREVER));
    REQUIRE(bytes_in_flight() > 0);
    OK(rankrun_barrier(job));
    FAILS(rankrun_send(job, bundle, 1, RANKRUN_COW, FOREVER), RANKRUN_E_PEER_GONE, "rank 1");
    REQUIRE(bytes_in_flight() == 0);
    rankrun_bundle_release(bundle);
}

static void end_quietly(int number)
{
    (void)number;
    _exit(EXIT_SUCCESS);
}

/* The sender ends from a timer, wherever it is. Each bundle has one value throughout. */
static void sender_dies_mid_send(void)
{
    int64_t count = LARGE / 4, value = 0;
    if (rank == 0) {
        rankrun_bundle *bundle = make_numbers(0, count, RANKRUN_CLONE);
        signal(SIGALRM, end_quietly);
        ualarm((useconds_t)scenario_number, 0);
        for (int64_t *numbers = numbers_of(bundle, "x");; value++) {
            for (int64_t i = 0; i < count; i++)
                numbers[i] = value;
            OK(rankrun_send(job, bundle, 1, RANKRUN_READONLY, FOREVER));
        }
    }
    rankrun_bundle *bundle;
    rankrun_status status;
    for (; (status = rankrun_recv(job, 0, FOREVER, &bundle)) == RANKRUN_OK; value++) {
        const int64_t *numbers = numbers_of(bundle, "x");
        for (int64_t i = 0; i < count; i++)
            REQUIRE(numbers[i] == value);
        rankrun_bundle_release(bundle);
    }
    REQUIRE(status == RANKRUN_E_PEER_GONE);
}

static void restart(void)
{
    int attempt = rankrun_restart_count(job);
    if (rank == 0)
        send_number(attempt, 1, RANKRUN_COW);
    OK(rankrun_barrier(job));
    if (rank == 1 && attempt == 0)
        _exit(3);
    REQUIRE(rank == 0 || receive_number(0) == 1);
}

/* No bundle is received until every sender has queued all of its own. Half are then asked for by name. */
static void all_to_one(void)
{
    rankrun_bundle *bundle = make_numbers(0, 1, RANKRUN_CLONE);
    for (int64_t *number = numbers_of(bundle, "x"); rank > 0 && *number < scenario_number; ++*number)
        OK(rankrun_send(job, bundle, 0, RANKRUN_COW, 0));
    rankrun_bundle_release(bundle);
    OK(rankrun_barrier(job));
    if (rank > 0)
        return;
    static int64_t next[4096];
    for (long i = 0; i < (world_size - 1) * scenario_number; i++) {
        bundle = receive(i < world_size / 2 ? world_size - 1 - (int)i : RANKRUN_ANY);
        REQUIRE(*numbers_of(bundle, "x") == next[rankrun_bundle_sender(bundle)]++);
        rankrun_bundle_release(bundle);
    }
    REQUIRE(rankrun_recv(job, RANKRUN_ANY, FOREVER, &bundle) == RANKRUN_E_PEER_GONE);
}

/* Rank 0 shares "a" and "b", and rank 1 only "a", so they are two groups of one segment. */
static void shared_model_is_forwarded(void)
{
    rankrun_bundle *model;
    OK(rankrun_model(job, &model));
    if (rank == 0) {
        OK(rankrun_send(job, model, 1, RANKRUN_SHARED, FOREVER));
        *numbers_of(model, "a") = 1;
        *numbers_of(model, "b") = 2;
    }
    OK(rankrun_barrier(job));
    if (rank == 1) {
        rankrun_bundle *forwarded = receive(0);
        REQUIRE(*numbers_of(forwarded, "a") == 1 && *numbers_of(forwarded, "b") == 2);
        REQUIRE(*numbers_of(model, "a") == 1 && *numbers_of(model, "b") == 0);
        rankrun_bundle_release(forwarded);
    }
    rankrun_bundle_release(model);
}

static void write_to_received(void)
{
    send_number(1, rank, RANKRUN_READONLY);
    *(volatile int64_t *)numbers_of(receive(rank), "x") = 2;
}

int main(int argc, char **argv)
{
    static const scenario scenarios[] = {
        {"sender_exits_first", sender_exits_first},
        {"mixed_contents", mixed_contents},
        {"forwarding", forwarding},
        {"configured", configured},
        {"readonly_is_not_copied", readonly_is_not_copied},
        {"scattered_clones", scattered_clones},
        {"bounded_queue", bounded_queue},
        {"bad_arguments", bad_arguments},
        {"receiver_dies", receiver_dies},
        {"sender_dies_mid_send", sender_dies_mid_send},
        {"restart", restart},
        {"all_to_one", all_to_one},
        {"shared_model_is_forwarded", shared_model_is_forwarded},
        {"write_to_received", write_to_received},
        {NULL, NULL},
    };
    return scenario_main(argc, argv, scenarios);
}
