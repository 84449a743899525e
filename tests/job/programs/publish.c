/* Ranks that publish bundles and look them up. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/stat.h>

#include "scenario.h"

#define POLICIES(...) ((const char *const[]){__VA_ARGS__, NULL})

enum {
    ELEMENTS = 1000,
    FILLED = 4, /* the sample's tensors that have memory of their own */
    MOST_RANKS = 4,
    THREADS = 4
};

static const char *const filled[FILLED] = {"a", "b", "c", "d"};
static const char *const *given_policies; /* the arguments after the second, which is the flags unless it is a count */

/* Element i of filled tensor t is t * ELEMENTS + i. */
static rankrun_bundle *make_sample(rankrun_policy policy)
{
    static int64_t values[FILLED][ELEMENTS];
    static const int64_t shape[] = {ELEMENTS};
    rankrun_spec specs[FILLED + 2] = {{"empty", RANKRUN_I64, 1, (int64_t[]){0}, NULL, NULL},
                                      {.name = "tied", .tied_to = "a"}};
    for (int t = 0; t < FILLED; t++) {
        for (int i = 0; i < ELEMENTS; i++)
            values[t][i] = t * ELEMENTS + i;
        specs[2 + t] = (rankrun_spec){filled[t], RANKRUN_I64, 1, shape, values[t], NULL};
    }
    rankrun_bundle *bundle = NULL;
    OK(rankrun_bundle_create(specs, FILLED + 2, policy, RANKRUN_CPU, &bundle));
    return bundle;
}

static void require_sample(const rankrun_bundle *bundle)
{
    REQUIRE(rankrun_bundle_count(bundle) == FILLED + 2 && rankrun_bundle_sender(bundle) == -1);
    REQUIRE(numbers_of(bundle, "tied") == numbers_of(bundle, "a") && !numbers_of(bundle, "empty"));
    for (int t = 0; t < FILLED; t++) {
        const int64_t *values = numbers_of(bundle, filled[t]);
        for (int i = 0; i < ELEMENTS; i++)
            REQUIRE(values[i] == t * ELEMENTS + i);
    }
}

static void publish_and_release(const char *name, rankrun_bundle *bundle, const char *const *policies, unsigned flags)
{
    OK(rankrun_publish(job, name, bundle, policies, flags));
    rankrun_bundle_release(bundle);
}

static void publish_sample(const char *name, const char *const *policies, unsigned flags)
{
    publish_and_release(name, make_sample(RANKRUN_READONLY), policies, flags);
}

static rankrun_bundle *look_up(const char *name)
{
    rankrun_bundle *bundle = NULL;
    OK(rankrun_lookup(job, name, RANKRUN_ANY, FOREVER, &bundle));
    return bundle;
}

static void take_sample(const char *name)
{
    rankrun_bundle *bundle = look_up(name);
    require_sample(bundle);
    rankrun_bundle_release(bundle);
}

static void take_number(const char *name, int64_t expected)
{
    rankrun_bundle *bundle = look_up(name);
    REQUIRE(*numbers_of(bundle, "x") == expected);
    rankrun_bundle_release(bundle);
}

/* The launcher answers, so it has then dealt with all that this rank said before. */
static void require_absent(const char *name)
{
    rankrun_bundle *none = NULL;
    FAILS(rankrun_lookup(job, name, rank, 0, &none), RANKRUN_E_TIMEOUT, "was not published within 0 ms");
}

/* Each rank writes to its own element. Another sees that only if both hold the tensor as shared. */
static void require_isolation(const rankrun_tensor *tensor)
{
    int64_t *values = tensor->data;
    int32_t shares[MOST_RANKS] = {0};
    shares[rank] = tensor->policy == RANKRUN_SHARED;
    OK(rankrun_barrier(job));
    if (tensor->policy != RANKRUN_READONLY)
        values[rank] = -1;
    OK(rankrun_allreduce(job, shares, MOST_RANKS, RANKRUN_I32, RANKRUN_SUM));
    for (int peer = 0; peer < world_size; peer++)
        REQUIRE(peer == rank || (values[peer] == -1) == (shares[rank] && shares[peer]));
}

/* Prints "RANK:" and the policy of each filled tensor. */
static void report(void)
{
    if (rank == 0)
        publish_sample("sample", given_policies, (unsigned)scenario_number);
    rankrun_bundle *bundle = look_up("sample");
    require_sample(bundle);
    printf("%d:", rank);
    for (int t = 0; t < FILLED; t++) {
        const rankrun_tensor *tensor = rankrun_bundle_find(bundle, filled[t]);
        require_isolation(tensor);
        printf(" %s", rankrun_policy_name(tensor->policy));
    }
    printf("\n");
    rankrun_bundle_release(bundle);
}

/* The publisher writes to what it has published, and to what it then gets. Neither write reaches the other. */
static void pass_on(const char *name, rankrun_bundle *source, const char *policy)
{
    bool is_writable = rankrun_bundle_find(source, "a")->policy != RANKRUN_READONLY;
    OK(rankrun_publish(job, name, source, POLICIES(policy), 0));
    if (is_writable)
        numbers_of(source, "a")[0] = -1;
    rankrun_bundle *copy = look_up(name);
    require_sample(copy);
    numbers_of(copy, "b")[0] = -1;
    REQUIRE(numbers_of(source, "b")[0] == ELEMENTS);
    if (is_writable)
        numbers_of(source, "a")[0] = 0;
    rankrun_bundle_release(copy);
}

static void pass_on_and_release(const char *name, rankrun_bundle *source)
{
    char other_name[64];
    snprintf(other_name, sizeof other_name, "%s, shared", name);
    pass_on(name, source, "cow");
    pass_on(other_name, source, "shared");
    rankrun_bundle_release(source);
}

static void save_sample(void)
{
    rankrun_bundle *bundle = make_sample(RANKRUN_CLONE);
    OK(rankrun_bundle_save(bundle, "sample.safetensors"));
    rankrun_bundle_release(bundle);
}

static void every_source(void)
{
    rankrun_bundle *source = NULL;
    for (rankrun_policy policy = RANKRUN_COW; policy <= RANKRUN_SHARED; policy++)
        pass_on_and_release(rankrun_policy_name(policy), make_sample(policy));
    OK(rankrun_bundle_load("sample.safetensors", RANKRUN_READONLY, RANKRUN_CPU, &source));
    OK(rankrun_send(job, source, rank, RANKRUN_READONLY, FOREVER));
    pass_on_and_release("loaded", source);
    pass_on_and_release("received", receive(rank));
    OK(rankrun_model(job, &source));
    pass_on_and_release("model", source);
    publish_sample("first", POLICIES("a=shared", "b=readonly"), 0);
    pass_on_and_release("looked up", look_up("first"));
}

static void write_to_readonly(void)
{
    publish_sample("sample", POLICIES("readonly"), (unsigned)scenario_number);
    numbers_of(look_up("sample"), "c")[0] = -1;
}

static unsigned long inode_at(const void *address)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    REQUIRE(maps);
    unsigned long inode = 0;
    for (char line[512], *rest; inode == 0 && fgets(line, sizeof line, maps);) {
        if (strtoul(line, &rest, 16) <= (uintptr_t)address && (uintptr_t)address < strtoul(rest + 1, NULL, 16))
            inode = strtoul(strchr(strchr(line, ':'), ' '), NULL, 10); /* it follows the device's MAJOR:MINOR */
    }
    fclose(maps);
    REQUIRE(inode != 0);
    return inode;
}

/* The descriptors of the supervisor, once it has heard this rank out: those for one file, or with 0 all. */
static int count_held(unsigned long inode)
{
    require_absent("nothing");
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd", getppid());
    DIR *folder = opendir(path);
    REQUIRE(folder);
    int count = 0;
    struct stat file;
    for (const struct dirent *each; (each = readdir(folder));)
        count += inode == 0 || (fstatat(dirfd(folder), each->d_name, &file, 0) == 0 && file.st_ino == inode);
    closedir(folder);
    return count;
}

/* Ranks 0 and 1 take the bundle. Rank 2 leaves without it. */
static void one_copy_until_all_have_it(void)
{
    uint64_t inode = 0;
    if (rank == 0) {
        rankrun_bundle *source = make_sample(RANKRUN_READONLY);
        inode = inode_at(numbers_of(source, "a"));
        publish_and_release("sample", source, POLICIES("0:readonly"), 0);
    }
    OK(rankrun_broadcast(job, &inode, sizeof inode, 0));
    rankrun_bundle *bundle = rank < 2 ? look_up("sample") : NULL, *none = NULL;
    REQUIRE(!bundle || inode_at(numbers_of(bundle, "d")) == inode);
    require_absent("nothing");
    OK(rankrun_barrier(job));
    REQUIRE(count_held(inode) == 1);
    OK(rankrun_barrier(job));
    if (rank == 2)
        _exit(EXIT_SUCCESS);
    REQUIRE(rankrun_recv(job, 2, FOREVER, &none) == RANKRUN_E_PEER_GONE && count_held(inode) == 0);
    require_sample(bundle);
    rankrun_bundle_release(bundle);
}

static const char *numbered(long number)
{
    static _Thread_local char name[32];
    snprintf(name, sizeof name, "bundle %ld", number);
    return name;
}

static long supervisor_memory_kib(void)
{
    char path[64];
    long kib = 0;
    snprintf(path, sizeof path, "/proc/%d/status", getppid());
    count_lines(path, "VmRSS:", &kib);
    return kib;
}

/* The ranks take turns. The first few bundles need the loader. Prints how much the supervisor grew for each. */
static void many(void)
{
    int own_count = count_descriptors(), held_count = count_held(0);
    long before_kib = supervisor_memory_kib();
    OK(rankrun_barrier(job));
    for (long i = 0; i < scenario_number; i++) {
        if (i % world_size == rank)
            publish_and_release(numbered(i), make_numbers(i, 1, RANKRUN_COW), i < 10 ? POLICIES("shared") : NULL, 0);
        take_number(numbered(i), i);
    }
    require_absent("nothing");
    OK(rankrun_barrier(job));
    REQUIRE(count_descriptors() == own_count && count_held(0) == held_count && count_tensor_mappings() == 0);
    printf("%d grew %ld\n", rank, (supervisor_memory_kib() - before_kib) * 1024 / scenario_number);
    rankrun_bundle *none = NULL;
    FAILS(rankrun_lookup(job, numbered(0), 0, 0, &none), RANKRUN_E_INVALID, "has looked \"bundle 0\" up before");
    OK(rankrun_barrier(job));
}

/* Every bundle that is accepted can be had, and taking them makes room again. */
static void fill_the_launcher(void)
{
    rankrun_bundle *source = make_numbers(7, 1, RANKRUN_READONLY);
    long count = 0;
    rankrun_status status;
    while ((status = rankrun_publish(job, numbered(count), source, POLICIES(count % 2 ? "shared" : "cow"), 0)) ==
           RANKRUN_OK)
        count++;
    FAILS(status, RANKRUN_E_LIMIT, "ulimit");
    for (long i = 0; i < count; i++)
        take_number(numbered(i), 7);
    publish_and_release(numbered(count), source, NULL, 0);
    take_number(numbered(count), 7);
}

static void *publish_and_take_in_thread(void *number)
{
    for (long i = *(long *)number; i < 20L * THREADS; i += THREADS) {
        if (i / THREADS % world_size == rank)
            publish_and_release(numbered(i), make_numbers(i, 1, RANKRUN_COW), i < 8 ? POLICIES("shared") : NULL, 0);
        take_number(numbered(i), i);
    }
    return NULL;
}

static void *contend(void *wins)
{
    rankrun_bundle *bundle = NULL;
    rankrun_status status = rankrun_lookup(job, "prize", RANKRUN_ANY, FOREVER, &bundle);
    REQUIRE(status == RANKRUN_OK || status == RANKRUN_E_INVALID);
    *(_Atomic int *)wins += status == RANKRUN_OK;
    rankrun_bundle_release(bundle);
    return NULL;
}

static void *wait_until_finalized(void *unused)
{
    rankrun_bundle *none = NULL;
    FAILS(rankrun_lookup(job, "never", rank, FOREVER, &none), RANKRUN_E_INVALID, "rankrun_finalize()");
    return unused;
}

/* While some threads wait for a name, others publish and look up theirs. */
static void threads(void)
{
    pthread_t workers[THREADS], contenders[THREADS], waiter;
    long numbers[THREADS];
    _Atomic int wins = 0;
    REQUIRE(pthread_create(&waiter, NULL, wait_until_finalized, NULL) == 0);
    for (int i = 0; i < THREADS; i++) {
        numbers[i] = i;
        REQUIRE(pthread_create(&contenders[i], NULL, contend, &wins) == 0);
        REQUIRE(pthread_create(&workers[i], NULL, publish_and_take_in_thread, &numbers[i]) == 0);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(workers[i], NULL);
    if (rank == 0)
        publish_sample("prize", NULL, 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(contenders[i], NULL);
    REQUIRE(wins == 1);
    rankrun_finalize(job);
    pthread_join(waiter, NULL);
}

static rankrun_bundle *make_empty(size_t tensor_count, rankrun_policy policy)
{
    rankrun_bundle *bundle = NULL;
    const rankrun_spec spec = {"empty", RANKRUN_F32, 2, (int64_t[]){3, 0}, NULL, NULL};
    OK(rankrun_bundle_create(&spec, tensor_count, policy, RANKRUN_CPU, &bundle));
    return bundle;
}

static void take_empty(const char *name, size_t tensor_count)
{
    rankrun_bundle *bundle = look_up(name);
    REQUIRE(rankrun_bundle_count(bundle) == tensor_count);
    REQUIRE(tensor_count == 0 || rankrun_bundle_at(bundle, 0)->shape[0] == 3);
    rankrun_bundle_release(bundle);
}

/* Ends the attempt, unless it is the one that the second argument names. */
static void fail_unless_last(void)
{
    bool is_last = rankrun_restart_count(job) == scenario_number;
    OK(rankrun_barrier(job));
    if (!is_last)
        _exit(3);
}

/* Only the first attempt publishes for reuse, and each writes to all that it can. */
static void reuse(void)
{
    int attempt = rankrun_restart_count(job);
    if (rank == 0 && attempt == 0) {
        publish_sample("kept", given_policies, RANKRUN_REUSE);
        publish_and_release("no tensors", make_empty(0, RANKRUN_READONLY), NULL, RANKRUN_REUSE);
        publish_and_release("no bytes", make_empty(1, RANKRUN_SHARED), NULL, RANKRUN_REUSE);
    }
    rankrun_bundle *kept = look_up("kept");
    if (rank == 0) {
        FAILS(rankrun_publish(job, "kept", kept, NULL, 0), RANKRUN_E_INVALID,
              scenario_number > 0 ? "published already, for every attempt" : "published already;");
        require_absent("passing");
        publish_and_release("passing", make_numbers(attempt, 1, RANKRUN_COW), NULL, 0);
    }
    take_number("passing", attempt);
    take_empty("no tensors", 0);
    take_empty("no bytes", 1);
    require_sample(kept);
    for (int t = 0; t < FILLED; t++)
        require_isolation(rankrun_bundle_find(kept, filled[t]));
    rankrun_bundle_release(kept);
    fail_unless_last();
    printf("attempt %d is done\n", attempt);
}

/* The second attempt has no rank 1. The first bundle goes with the second, so that a program finds all or none. */
static void reuse_in_a_smaller_job(void)
{
    require_absent("for any job");
    require_absent("for two");
    publish_sample("for any job", NULL, RANKRUN_REUSE);
    if (world_size > 1) {
        publish_sample("for two", POLICIES("1:clone"), RANKRUN_REUSE);
        _exit(3);
    }
    take_sample("for any job");
}

/* See trap_loader.c. */
static void set_trap(const char *path)
{
    REQUIRE(close(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600)) == 0);
}

/* The attempt ends with one bundle in the loader's hands, and another waiting for it. */
static void die_in_mid_load(void)
{
    if (rankrun_restart_count(job) == 0) {
        require_absent("nothing");
        set_trap("hold-loader");
        publish_sample("loading", given_policies, RANKRUN_REUSE);
        publish_sample("waiting", given_policies, RANKRUN_REUSE);
        REQUIRE(access("hold-loader", F_OK) < 0);
    }
    fail_unless_last();
    take_sample("loading");
    take_sample("waiting");
}

static void beside_the_model(void)
{
    if (rank == 0) {
        publish_sample("as it is", NULL, 0);
        publish_sample("copied", POLICIES("shared"), 0);
        REQUIRE(close(open("release-loader", O_WRONLY | O_CLOEXEC)) == 0);
    }
    take_sample("copied");
    take_sample("as it is");
    rankrun_bundle *model = NULL;
    OK(rankrun_model(job, &model));
    REQUIRE(*(float *)rankrun_bundle_find(model, "w")->data == 5);
    rankrun_bundle_release(model);
}

static void loader_is_killed(void)
{
    rankrun_bundle *none = NULL;
    unsigned long inode = 0;
    require_absent("nothing");
    OK(rankrun_barrier(job));
    if (rank == 0) {
        rankrun_bundle *source = make_sample(RANKRUN_READONLY);
        inode = inode_at(numbers_of(source, "a"));
        set_trap("kill-loader");
        publish_and_release("lost", source, POLICIES("0:shared"), 0);
        publish_sample("next", POLICIES("shared"), 0);
    }
    FAILS(rankrun_lookup(job, "lost", 0, FOREVER, &none), RANKRUN_E_SYSTEM, "killed by SIGKILL");
    REQUIRE(strstr(rankrun_last_error(), "cannot load \"lost\": the loader"));
    REQUIRE(rank != 0 || count_held(inode) == 0);
    take_sample("next");
    OK(rankrun_barrier(job));
}

/* Rank 0 publishes one bundle and leaves at once: by exiting, or with 1 as the argument, by being killed. */
static void publisher_leaves(void)
{
    signal(SIGTERM, SIG_IGN);
    OK(rankrun_barrier(job));
    if (rank == 0) {
        publish_sample("last words", POLICIES("shared"), 0);
        if (scenario_number == 1)
            raise(SIGKILL);
        _exit(EXIT_SUCCESS);
    }
    rankrun_bundle *none = NULL;
    FAILS(rankrun_lookup(job, "more", 0, FOREVER, &none), RANKRUN_E_PEER_GONE, "never published: rank 0 is gone");
    FAILS(rankrun_lookup(job, "more", RANKRUN_ANY, FOREVER, &none), RANKRUN_E_PEER_GONE, "rank 0 is gone");
    take_sample("last words");
    puts("survived");
}

static void refuse_bad_publications(const rankrun_bundle *source)
{
    static char long_name[1 << 17];
    memset(long_name, 'x', sizeof long_name - 1);
    FAILS(rankrun_publish(NULL, "x", source, NULL, 0), RANKRUN_E_INVALID, "needs the job");
    FAILS(rankrun_publish(job, NULL, source, NULL, 0), RANKRUN_E_INVALID, "needs a name");
    FAILS(rankrun_publish(job, "", source, NULL, 0), RANKRUN_E_INVALID, "needs a name");
    FAILS(rankrun_publish(job, long_name, source, NULL, 0), RANKRUN_E_LIMIT, "the name and the policies take over");
    FAILS(rankrun_publish(job, "x", NULL, NULL, 0), RANKRUN_E_INVALID, "the bundle is NULL");
    FAILS(rankrun_publish(job, "x", source, NULL, 8), RANKRUN_E_INVALID, "0x8 is not");
    FAILS(rankrun_publish(job, "x", source, POLICIES("clon"), 0), RANKRUN_E_INVALID, "did you mean \"clone\"?");
    FAILS(rankrun_publish(job, "x", source, POLICIES("cow", ""), 0), RANKRUN_E_INVALID, "policy");
    FAILS(rankrun_publish(job, "x", source, POLICIES("tyed=cow"), 0), RANKRUN_E_INVALID,
          "pattern \"tyed\" matches no tensor; did you mean \"tied\"?");
    FAILS(rankrun_publish(job, "x", source, POLICIES("1:cow"), 0), RANKRUN_E_INVALID, "rank 1 is outside the job");

    long_name[(1 << 16) - 1] = '\0';
    OK(rankrun_publish(job, long_name, source, NULL, 0));
    take_sample(long_name);
}

static void bad_calls(void)
{
    rankrun_bundle *source = make_sample(RANKRUN_COW), *none = source;
    refuse_bad_publications(source);
    FAILS(rankrun_lookup(job, "x", 0, 0, NULL), RANKRUN_E_INVALID, "pointer for the bundle is NULL");
    FAILS(rankrun_lookup(job, "", 0, 0, &none), RANKRUN_E_INVALID, "needs a name");
    FAILS(rankrun_lookup(job, "x", 1, 0, &none), RANKRUN_E_INVALID, "there is no rank 1");
    FAILS(rankrun_lookup(job, "x", RANKRUN_ANY, 5, &none), RANKRUN_E_TIMEOUT, "\"x\" was not published within 5 ms");
    REQUIRE(!none);

    OK(rankrun_publish(job, "x", source, NULL, 0));
    FAILS(rankrun_publish(job, "x", source, NULL, 0), RANKRUN_E_INVALID, "\"x\" has been published already;");
    pid_t child = fork();
    if (child == 0) {
        FAILS(rankrun_publish(job, "y", source, NULL, 0), RANKRUN_E_INVALID, "forked child");
        FAILS(rankrun_lookup(job, "x", 0, 0, &none), RANKRUN_E_INVALID, "forked child");
        _exit(EXIT_SUCCESS);
    }
    await_success(child);
    take_sample("x");
    FAILS(rankrun_lookup(job, "x", 0, FOREVER, &none), RANKRUN_E_INVALID, "has looked \"x\" up before");
    FAILS(rankrun_publish(job, "x", source, NULL, 0), RANKRUN_E_INVALID, "\"x\" has been published already;");
    rankrun_bundle_release(source);
}

static void no_launcher(void)
{
    rankrun_bundle *source = make_sample(RANKRUN_COW), *none = NULL;
    FAILS(rankrun_publish(job, "x", source, NULL, 0), RANKRUN_E_UNSUPPORTED, "start this with rankrun");
    FAILS(rankrun_lookup(job, "x", 0, FOREVER, &none), RANKRUN_E_UNSUPPORTED, "start this with rankrun");
    rankrun_bundle_release(source);
}

static void two_bundles(void)
{
    publish_sample("sample", NULL, (unsigned)scenario_number);
    publish_and_release("number", make_numbers(1, 1, RANKRUN_COW), NULL, (unsigned)scenario_number);
}

int main(int argc, char **argv)
{
    static const scenario scenarios[] = {
        {"report", report},
        {"save_sample", save_sample},
        {"every_source", every_source},
        {"write_to_readonly", write_to_readonly},
        {"one_copy_until_all_have_it", one_copy_until_all_have_it},
        {"many", many},
        {"fill_the_launcher", fill_the_launcher},
        {"threads", threads},
        {"reuse", reuse},
        {"reuse_in_a_smaller_job", reuse_in_a_smaller_job},
        {"die_in_mid_load", die_in_mid_load},
        {"beside_the_model", beside_the_model},
        {"loader_is_killed", loader_is_killed},
        {"publisher_leaves", publisher_leaves},
        {"bad_calls", bad_calls},
        {"no_launcher", no_launcher},
        {"two_bundles", two_bundles},
        {NULL, NULL},
    };
    given_policies = argc > 3 ? (const char *const *)argv + 3 : NULL;
    return scenario_main(argc, argv, scenarios);
}
