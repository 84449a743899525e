/* The ranks of the GPU job tests. The first argument names a scenario, which ends the rank with status 1 at the first
 * thing that is not as promised. */
#include <rankrun.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "probe.h"

#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define EXPECT_OK(call) EXPECT((call) == RANKRUN_OK)

enum {
    LARGE_BYTES = 16 << 20 /* of the model, where memory is measured */
};

static rankrun_job *job;
static int rank;
static bool may_be_on_host;

static void expect(bool holds, const char *condition, int line)
{
    if (holds)
        return;
    fprintf(stderr, "rank.c:%d: not true: %s (last error: %s)\n", line, condition, rankrun_last_error());
    _exit(EXIT_FAILURE);
}

static rankrun_bundle *take_model(void)
{
    rankrun_bundle *model = NULL;
    EXPECT_OK(rankrun_model(job, &model));
    return model;
}

static void read_tensor(const rankrun_tensor *tensor, size_t offset_bytes, void *into, size_t size_bytes)
{
    const char *from = (char *)tensor->data + offset_bytes;
    if (tensor->device == RANKRUN_CPU)
        memcpy(into, from, size_bytes);
    else
        probe_read(tensor->device, into, from, size_bytes);
}

static float value_of(const rankrun_bundle *bundle, const char *name, size_t index)
{
    const rankrun_tensor *tensor = rankrun_bundle_find(bundle, name);
    float value = 0;
    read_tensor(tensor, index * sizeof value, &value, sizeof value);
    return value;
}

static void set_first(const rankrun_bundle *bundle, const char *name, float value)
{
    const rankrun_tensor *tensor = rankrun_bundle_find(bundle, name);
    if (tensor->device == RANKRUN_CPU)
        memcpy(tensor->data, &value, sizeof value);
    else
        EXPECT(probe_try_write(tensor->device, tensor->data, &value, sizeof value));
}

/* What the tests' model holds, wherever it has been. */
static void expect_model_values(const rankrun_bundle *bundle)
{
    const rankrun_tensor *bytes = rankrun_bundle_find(bundle, "bytes"), *weight = rankrun_bundle_find(bundle, "weight");
    uint8_t seen[3] = {0};
    EXPECT(bytes->dtype == RANKRUN_U8 && bytes->nbytes == sizeof seen);
    EXPECT(bytes->device == weight->device && (bytes->device >= 0 || may_be_on_host));
    read_tensor(bytes, 0, seen, sizeof seen);
    EXPECT(seen[0] == 7 && seen[2] == 9);
    EXPECT(value_of(bundle, "weight", 0) == 10 && value_of(bundle, "weight", 99) == 109);
    EXPECT(rankrun_bundle_find(bundle, "tied")->data == weight->data && (uintptr_t)weight->data % 256 == 0);
    EXPECT(rankrun_bundle_find(bundle, "empty")->data == NULL);
}

/* Rank 0 writes, and each rank says what it then sees, and where. Each then releases the bundle. */
static void write_to_and_look_at(rankrun_bundle *model)
{
    expect_model_values(model);
    const rankrun_tensor *weight = rankrun_bundle_find(model, "weight");
    EXPECT_OK(rankrun_barrier(job));
    if (rank == 0 && weight->policy != RANKRUN_READONLY)
        set_first(model, "weight", 42);
    EXPECT_OK(rankrun_barrier(job));
    printf("rank %d: %s on %d sees %g\n", rank, rankrun_policy_name(weight->policy), weight->device,
           value_of(model, "weight", 0));
    if (weight->policy == RANKRUN_READONLY && weight->device != RANKRUN_CPU)
        EXPECT(!probe_try_write(weight->device, weight->data, "lost", 4));
    rankrun_bundle_release(model);
}

static void write_and_look(char **arguments)
{
    (void)arguments;
    write_to_and_look_at(take_model());
}

static void describe(char **arguments)
{
    (void)arguments;
    rankrun_bundle *model = take_model();
    for (size_t i = 0; i < rankrun_bundle_count(model); i++) {
        const rankrun_tensor *tensor = rankrun_bundle_at(model, i);
        printf("rank %d: %s is %s on %d\n", rank, tensor->name, rankrun_policy_name(tensor->policy), tensor->device);
    }
    rankrun_bundle_release(model);
}

static void fail_once(char **arguments)
{
    (void)arguments;
    rankrun_bundle *model = take_model();
    expect_model_values(model);
    EXPECT_OK(rankrun_barrier(job));
    set_first(model, "weight", 42);
    if (rankrun_restart_count(job) == 0)
        raise(SIGKILL);
    printf("rank %d: restarted\n", rank);
    rankrun_bundle_release(model);
}

/* A request that goes through the launcher and then the owner, so both have dealt with all that came before. */
static uint64_t settled_free_bytes(void)
{
    rankrun_spec too_large = {"too large", RANKRUN_U8, 1, (int64_t[]){(int64_t)1 << 44}, NULL, NULL};
    rankrun_bundle *never = NULL;
    EXPECT(rankrun_bundle_create(&too_large, 1, RANKRUN_SHARED, 0, &never) == RANKRUN_E_LIMIT);
    return probe_free_bytes(0);
}

/* The last rank ends without taking the model, so the other's release frees the copy that they were to share. */
static void leave_no_spare_copy(char **arguments)
{
    (void)arguments;
    rankrun_bundle *never = NULL;
    if (rank == 1)
        _exit(EXIT_SUCCESS);
    rankrun_bundle *model = take_model();
    EXPECT(rankrun_recv(job, 1, -1, &never) == RANKRUN_E_PEER_GONE);
    uint64_t free_bytes = settled_free_bytes();
    rankrun_bundle_release(model);
    EXPECT(settled_free_bytes() > free_bytes + LARGE_BYTES / 2);
}

/* Once the launcher has opened the model's file, that is removed or changed, as the argument says. */
static void take_after(char **arguments)
{
    rankrun_bundle *bundle = NULL;
    rankrun_spec byte = {.name = "byte", .dtype = RANKRUN_U8}; /* an empty bundle would not queue for the loader */
    EXPECT_OK(rankrun_bundle_create(&byte, 1, RANKRUN_CLONE, RANKRUN_CPU, &bundle));
    EXPECT_OK(rankrun_publish(job, "loaded after the model", bundle, NULL, 0));
    rankrun_bundle_release(bundle);
    EXPECT_OK(rankrun_lookup(job, "loaded after the model", 0, -1, &bundle));
    rankrun_bundle_release(bundle);
    if (strcmp(arguments[0], "removal") == 0)
        EXPECT(unlink("model.safetensors") == 0);
    else
        EXPECT(utimes("model.safetensors", (struct timeval[2]){{.tv_sec = 1}, {.tv_sec = 1}}) == 0);
    write_to_and_look_at(take_model());
}

/* As a kernel would. Every later call on that GPU fails too. */
static void scribble(char **arguments)
{
    (void)arguments;
    const rankrun_tensor *weight = rankrun_bundle_find(take_model(), "weight");
    probe_start_memset(weight->device, weight->data, 1, weight->nbytes);
    EXPECT(probe_wait(weight->device) != 0);
    rankrun_bundle *never = NULL;
    EXPECT_OK(rankrun_bundle_load("model.safetensors", RANKRUN_CLONE, weight->device, &never));
}

/* Rank 0 passes on the model, which it has uploaded for itself. */
static void pass_model_on(char **arguments)
{
    (void)arguments;
    rankrun_bundle *bundle = NULL;
    if (rank == 0) {
        bundle = take_model();
        EXPECT_OK(rankrun_send(job, bundle, 1, RANKRUN_READONLY, -1));
    } else {
        EXPECT_OK(rankrun_recv(job, 0, -1, &bundle));
    }
    write_to_and_look_at(bundle);
}

static rankrun_policy policy_named(const char *name)
{
    rankrun_policy policy = RANKRUN_COW;
    while (strcmp(rankrun_policy_name(policy), name) != 0)
        policy++;
    return policy;
}

/* Arguments: the policy that rank 0 loads the file under, and the one that it sends it under. Rank 1 receives only once
 * the sender has released the bundle and exited, then saves it and loads that. */
static void send_and_exit(char **arguments)
{
    rankrun_policy held = policy_named(arguments[0]), sent = policy_named(arguments[1]);
    rankrun_bundle *bundle = NULL, *again = NULL;
    if (rank == 0) {
        EXPECT_OK(rankrun_bundle_load("model.safetensors", held, 0, &bundle));
        EXPECT_OK(rankrun_send(job, bundle, 1, sent, -1));
        if (held != RANKRUN_READONLY)
            set_first(bundle, "weight", 42);
        rankrun_bundle_release(bundle);
        _exit(EXIT_SUCCESS);
    }
    EXPECT(rankrun_barrier(job) == RANKRUN_E_PEER_GONE);
    EXPECT_OK(rankrun_recv(job, 0, -1, &bundle));
    const rankrun_tensor *weight = rankrun_bundle_find(bundle, "weight");
    EXPECT(weight->policy == sent && value_of(bundle, "weight", 0) == (sent == RANKRUN_SHARED ? 42 : 10));
    if (sent == RANKRUN_SHARED)
        set_first(bundle, "weight", 10);
    expect_model_values(bundle);
    EXPECT_OK(rankrun_bundle_save(bundle, "saved.safetensors"));
    EXPECT_OK(rankrun_bundle_load("saved.safetensors", RANKRUN_CLONE, weight->device, &again));
    expect_model_values(again);
    printf("received on %d\n", weight->device);
    rankrun_bundle_release(again);
    rankrun_bundle_release(bundle);
}

/* Arguments: the device that rank 0 loads the file on, the policy that it loads it under, the flags of the call, and
 * its policies. With RANKRUN_REUSE the first attempt fails, and the second publishes nothing. */
static void publish_and_look(char **arguments)
{
    int device = strcmp(arguments[0], "cpu") == 0 ? RANKRUN_CPU : 0;
    rankrun_policy held = policy_named(arguments[1]);
    unsigned flags = (unsigned)strtoul(arguments[2], NULL, 10);
    bool is_first_attempt = rankrun_restart_count(job) == 0;
    rankrun_bundle *bundle = NULL;
    may_be_on_host = true;
    if (rank == 0 && is_first_attempt) {
        EXPECT_OK(rankrun_bundle_load("model.safetensors", held, device, &bundle));
        rankrun_status status = rankrun_publish(job, "weights", bundle, (const char *const *)arguments + 3, flags);
        if (status == RANKRUN_E_LIMIT)
            fputs("over a limit\n", stderr);
        EXPECT_OK(status);
        if (held != RANKRUN_READONLY)
            set_first(bundle, "weight", 1);
        rankrun_bundle_release(bundle);
    }
    EXPECT_OK(rankrun_lookup(job, "weights", 0, -1, &bundle));
    write_to_and_look_at(bundle);
    if (flags & RANKRUN_REUSE && is_first_attempt) {
        EXPECT_OK(rankrun_barrier(job));
        raise(SIGKILL);
    }
}

static void publish_nothing(char **arguments)
{
    (void)arguments;
    rankrun_bundle *bundle = NULL;
    EXPECT_OK(rankrun_bundle_create(NULL, 0, RANKRUN_CLONE, 0, &bundle));
    EXPECT_OK(rankrun_publish(job, "nothing", bundle, NULL, 0));
    rankrun_bundle_release(bundle);
    EXPECT_OK(rankrun_lookup(job, "nothing", 0, 0, &bundle));
    EXPECT(rankrun_bundle_count(bundle) == 0);
    rankrun_bundle_release(bundle);
}

/* One bundle from host memory, device memory and zeros, sent to the other rank twice. */
static void create_and_share_twice(char **arguments)
{
    (void)arguments;
    rankrun_bundle *model = take_model(), *first = NULL, *second = NULL;
    if (rank == 0) {
        const int64_t shape[] = {2};
        const float *on_gpu = rankrun_bundle_find(model, "weight")->data;
        rankrun_spec specs[] = {{"device", RANKRUN_F32, 1, shape, on_gpu + 5, NULL},
                                {"host", RANKRUN_F32, 1, shape, (float[]){1, 2}, NULL},
                                {"zeros", RANKRUN_F32, 1, shape, NULL, NULL}};
        EXPECT_OK(rankrun_bundle_create(specs, 3, RANKRUN_SHARED, 0, &first));
        EXPECT_OK(rankrun_send(job, first, 1, RANKRUN_SHARED, -1));
        EXPECT_OK(rankrun_send(job, first, 1, RANKRUN_SHARED, -1));
    } else {
        EXPECT_OK(rankrun_recv(job, 0, -1, &second));
        EXPECT_OK(rankrun_recv(job, 0, -1, &first));
        EXPECT(rankrun_bundle_at(first, 1)->data == rankrun_bundle_at(second, 1)->data);
        rankrun_bundle_release(second);
        set_first(first, "zeros", 3);
    }
    EXPECT_OK(rankrun_barrier(job));
    EXPECT(value_of(first, "device", 1) == 16 && value_of(first, "host", 1) == 2);
    EXPECT(value_of(first, "zeros", 0) == 3 && value_of(first, "zeros", 1) == 0);
    rankrun_bundle_release(first);
    rankrun_bundle_release(model);
}

/* A data loader's worker outlives the rank's last use of a bundle. */
static void fork_a_worker(char **arguments)
{
    uint64_t free_bytes = settled_free_bytes();
    rankrun_bundle *bundle = NULL;
    EXPECT_OK(rankrun_bundle_load("model.safetensors", policy_named(arguments[0]), 0, &bundle));
    int ends[2];
    EXPECT(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
    char token = 0;
    pid_t worker = fork();
    if (worker == 0) {
        close(ends[0]);
        EXPECT(write(ends[1], &token, 1) == 1 && read(ends[1], &token, 1) == 0);
        rankrun_bundle_release(bundle);
        _exit(EXIT_SUCCESS);
    }
    EXPECT(worker > 0 && read(ends[0], &token, 1) == 1);
    rankrun_bundle_release(bundle);
    EXPECT(settled_free_bytes() > free_bytes - LARGE_BYTES / 2);
    close(ends[0]);
    int status = -1;
    EXPECT(waitpid(worker, &status, 0) == worker && status == 0);
}

static void hold_until_stopped(char **arguments)
{
    (void)arguments;
    take_model();
    puts("holding");
    fflush(stdout);
    for (;;)
        pause();
}

static void share_before_joining(void)
{
    rankrun_bundle *bundle = NULL;
    EXPECT(rankrun_bundle_load("model.safetensors", RANKRUN_SHARED, 0, &bundle) == RANKRUN_E_INVALID);
    puts(rankrun_last_error());
}

static void keep_and_restore(char **arguments)
{
    (void)arguments;
    rankrun_bundle *model = take_model(), *kept;
    int64_t step;
    EXPECT_OK(rankrun_keep(job, 3, NULL, model));
    set_first(model, "weight", -1);
    EXPECT_OK(rankrun_restore(job, &step, NULL, &kept));
    EXPECT(step == 3 && rankrun_bundle_find(kept, "tied")->data == rankrun_bundle_find(kept, "weight")->data);
    EXPECT(rankrun_bundle_find(kept, "weight")->device == RANKRUN_CPU);
    EXPECT(value_of(kept, "weight", 0) == 10 && value_of(kept, "weight", 99) == 109);
    rankrun_bundle_release(kept);
    rankrun_bundle_release(model);
}

static const struct {
    const char *name;
    void (*run)(char **arguments);
} scenarios[] = {
    {"write_and_look", write_and_look},
    {"describe", describe},
    {"fail_once", fail_once},
    {"leave_no_spare_copy", leave_no_spare_copy},
    {"take_after", take_after},
    {"scribble", scribble},
    {"pass_model_on", pass_model_on},
    {"send_and_exit", send_and_exit},
    {"create_and_share_twice", create_and_share_twice},
    {"fork_a_worker", fork_a_worker},
    {"hold_until_stopped", hold_until_stopped},
    {"publish_and_look", publish_and_look},
    {"keep_and_restore", keep_and_restore},
    {"publish_nothing", publish_nothing},
};

int main(int argc, char **argv)
{
    EXPECT(argc > 1);
    if (strcmp(argv[1], "use_cuda_first") == 0)
        probe_start();
    if (strcmp(argv[1], "share_before_joining") == 0)
        share_before_joining();
    EXPECT_OK(rankrun_init(&job));
    rank = rankrun_rank(job);
    for (size_t i = 0; i < sizeof scenarios / sizeof scenarios[0]; i++)
        if (strcmp(argv[1], scenarios[i].name) == 0)
            scenarios[i].run(argv + 2);
    rankrun_finalize(job);
    return EXIT_SUCCESS;
}
