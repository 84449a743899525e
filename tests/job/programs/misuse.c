/* A rank that calls the library wrongly, or with little memory, and checks what it is told. */
#include <signal.h>
#include <sys/resource.h>

#include "scenario.h"

static void null_arguments(void)
{
    rankrun_bundle *bundle = make_numbers(0, 1, RANKRUN_COW), *none;
    FAILS(rankrun_init(NULL), RANKRUN_E_INVALID, "NULL");
    FAILS(rankrun_model(job, NULL), RANKRUN_E_INVALID, "NULL");
    FAILS(rankrun_recv(job, 0, 0, NULL), RANKRUN_E_INVALID, "NULL");
    FAILS(rankrun_bundle_create(NULL, 1, RANKRUN_COW, RANKRUN_CPU, &none), RANKRUN_E_INVALID, "specs are NULL");
    FAILS(rankrun_bundle_create(NULL, 0, RANKRUN_COW, RANKRUN_CPU, NULL), RANKRUN_E_INVALID, "new bundle is NULL");
    FAILS(rankrun_bundle_load(NULL, RANKRUN_COW, RANKRUN_CPU, &none), RANKRUN_E_INVALID, "path to load is NULL");
    FAILS(rankrun_bundle_save(bundle, NULL), RANKRUN_E_INVALID, "path to save to is NULL");
    FAILS(rankrun_bundle_save(NULL, "saved"), RANKRUN_E_INVALID, "bundle to save is NULL");
    FAILS(rankrun_model(NULL, &none), RANKRUN_E_INVALID, "needs the job");
    FAILS(rankrun_recv(NULL, 0, 0, &none), RANKRUN_E_INVALID, "needs the job");
    FAILS(rankrun_barrier(NULL), RANKRUN_E_INVALID, "needs the job");
    REQUIRE(!rankrun_bundle_find(NULL, "x") && !rankrun_bundle_find(bundle, NULL) && rankrun_rank(NULL) == -1);
    rankrun_finalize(NULL);
    OK(rankrun_barrier(job));
    rankrun_bundle_release(bundle);
}

static void join_again(void)
{
    rankrun_job *again;
    pid_t child = fork();
    if (child == 0) {
        FAILS(rankrun_init(&again), RANKRUN_E_INVALID, "forked child");
        _exit(EXIT_SUCCESS);
    }
    await_success(child);
    rankrun_finalize(job);
    FAILS(rankrun_init(&again), RANKRUN_E_INVALID, "cannot join the job again");
}

static void send_to_another_node(void)
{
    rankrun_bundle *bundle = make_numbers(0, 1, RANKRUN_COW), *none;
    FAILS(rankrun_send(job, bundle, 0, RANKRUN_COW, 0), RANKRUN_E_UNSUPPORTED, "rank 0 is on another node");
    FAILS(rankrun_recv(job, 0, 0, &none), RANKRUN_E_UNSUPPORTED, "rank 0 is on another node");
    rankrun_bundle_release(bundle);
}

static void receive_without_room(void)
{
    enum {
        COUNT = 1 << 20
    };
    rankrun_bundle *bundle = make_numbers(7, COUNT, RANKRUN_READONLY);
    OK(rankrun_send(job, bundle, rank, RANKRUN_COW, FOREVER));
    rankrun_bundle_release(bundle);
    long used_kib = 0;
    struct rlimit usual;
    REQUIRE(count_lines("/proc/self/status", "VmSize:", &used_kib) == 1 && getrlimit(RLIMIT_AS, &usual) == 0);
    REQUIRE(setrlimit(RLIMIT_AS, &(struct rlimit){(rlim_t)used_kib * 1024 + COUNT, usual.rlim_max}) == 0);
    FAILS(rankrun_recv(job, rank, FOREVER, &bundle), RANKRUN_E_LIMIT, "stays queued");
    REQUIRE(setrlimit(RLIMIT_AS, &usual) == 0);
    REQUIRE(receive_number(rank) == 7);
}

static void on_segv(int number)
{
    _exit(number);
}

/* The tensor is not in the latest of the guarded bundles. */
static void write_under_own_handler(void)
{
    signal(SIGSEGV, on_segv);
    rankrun_bundle *first = make_numbers(0, 1, RANKRUN_READONLY);
    make_numbers(0, 1, RANKRUN_READONLY);
    *(volatile int64_t *)numbers_of(first, "x") = 1;
}

/* What torch's @record does. */
static void record_exception(void)
{
    const char *path = getenv("TORCHELASTIC_ERROR_FILE");
    FILE *file = path ? fopen(path, "we") : NULL;
    REQUIRE(file);
    fputs("{\"message\": {\"message\": \"ValueError: no data\\nsecond line\"}}", file);
    fclose(file);
    _exit(3);
}

int main(int argc, char **argv)
{
    static const scenario scenarios[] = {
        {"null_arguments", null_arguments},
        {"join_again", join_again},
        {"send_to_another_node", send_to_another_node},
        {"receive_without_room", receive_without_room},
        {"write_under_own_handler", write_under_own_handler},
        {"record_exception", record_exception},
        {NULL, NULL},
    };
    return scenario_main(argc, argv, scenarios);
}
