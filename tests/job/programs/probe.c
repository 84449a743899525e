/* A rank that joins the job and then takes the steps that its arguments name, each as [RANK:]STEP[=ARGUMENT].
 *
 * Each line that it prints starts with its rank. A step that fails says why on stderr, and exits with status 70. */
#include <dirent.h>
#include <errno.h>
#include <rankrun.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    EXIT_STEP_FAILED = 70,
    EXIT_HANDLED = 42,
    MARK = 0xa5
};

static const char segment_name[] = "memfd:rankrun-tensors";

static rankrun_job *job;
static rankrun_bundle *model;
static int rank, world_size;

static void require(bool holds, const char *reason)
{
    if (holds)
        return;
    fprintf(stderr, "probe: %s\n", reason);
    exit(EXIT_STEP_FAILED);
}

static void require_ok(rankrun_status status)
{
    require(status == RANKRUN_OK, rankrun_last_error());
}

static int number_in(const char *text)
{
    return (int)strtol(text, NULL, 10);
}

/* Rank R marks a tensor by writing byte R from each of its ends. */
static void mark(const rankrun_tensor *tensor)
{
    volatile unsigned char *bytes = tensor->data;
    bytes[rank] = bytes[tensor->nbytes - 1 - (size_t)rank] = MARK;
}

static void mark_one(const char *name)
{
    mark(rankrun_bundle_find(model, name));
}

static void mark_writable(void)
{
    for (size_t i = 0; i < rankrun_bundle_count(model); i++) {
        if (rankrun_bundle_at(model, i)->policy != RANKRUN_READONLY)
            mark(rankrun_bundle_at(model, i));
    }
}

/* Prints "RANK NAME POLICY sees [02]" for a tensor with the marks of ranks 0 and 2. A "?" is half a mark. */
static void print_marks(void)
{
    for (size_t i = 0; i < rankrun_bundle_count(model); i++) {
        const rankrun_tensor *tensor = rankrun_bundle_at(model, i);
        const unsigned char *bytes = tensor->data;
        printf("%d %s %s sees [", rank, tensor->name, rankrun_policy_name(tensor->policy));
        for (int writer = 0; writer < world_size; writer++) {
            bool at_start = bytes[writer] == MARK, at_end = bytes[tensor->nbytes - 1 - (size_t)writer] == MARK;
            if (at_start || at_end)
                putchar(at_start && at_end ? '0' + writer : '?');
        }
        puts("]");
    }
}

static void list_tensors(void)
{
    for (size_t i = 0; i < rankrun_bundle_count(model); i++) {
        const rankrun_tensor *tensor = rankrun_bundle_at(model, i);
        printf("%d %s %s [", rank, tensor->name, rankrun_dtype_name(tensor->dtype));
        for (int dim = 0; dim < tensor->ndim; dim++)
            printf("%s%lld", dim > 0 ? "," : "", (long long)tensor->shape[dim]);
        const char *alignment = (uintptr_t)tensor->data % 256 == 0 ? "aligned" : "misaligned";
        printf("] %zu %s %s\n", tensor->nbytes, rankrun_policy_name(tensor->policy), tensor->data ? alignment : "null");
    }
    printf("%d has %zu tensors\n", rank, rankrun_bundle_count(model));
}

/* Writes each tensor's bytes to the file RANK.NAME. */
static void dump_tensors(void)
{
    for (size_t i = 0; i < rankrun_bundle_count(model); i++) {
        const rankrun_tensor *tensor = rankrun_bundle_at(model, i);
        char path[256];
        snprintf(path, sizeof path, "%d.%s", rank, tensor->name);
        FILE *file = fopen(path, "we");
        require(file && (!tensor->data || fwrite(tensor->data, tensor->nbytes, 1, file) == 1), "cannot dump");
        require(fclose(file) == 0, "cannot dump");
    }
}

/* For a model in which every element of tensor i is i. It touches every page. */
static void check_numbered(void)
{
    for (size_t i = 0; i < rankrun_bundle_count(model); i++) {
        const rankrun_tensor *tensor = rankrun_bundle_at(model, i);
        const float *values = tensor->data;
        size_t count = tensor->nbytes / sizeof *values;
        for (size_t at = 0; at < count; at += 1024)
            require(values[at] == (float)i && values[count - 1] == (float)i, "a tensor has the wrong value");
    }
    printf("%d checked %zu tensors\n", rank, rankrun_bundle_count(model));
}

/* Counts a process's descriptors whose target has `part` in its name. */
static int count_descriptors(pid_t pid, const char *part)
{
    char path[64], target[256];
    snprintf(path, sizeof path, "/proc/%d/fd", pid);
    DIR *folder = opendir(path);
    require(folder, "cannot list descriptors");
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        ssize_t length = readlinkat(dirfd(folder), entry->d_name, target, sizeof target - 1);
        target[length > 0 ? length : 0] = '\0';
        count += length > 0 && strstr(target, part);
    }
    closedir(folder);
    return count;
}

static void print_footprint(void)
{
    FILE *smaps = fopen("/proc/self/smaps", "re");
    require(smaps, "cannot read smaps");
    int mappings = 0, segments = 0;
    long pss_kib = 0;
    bool in_segment = false;
    for (char line[1024]; fgets(line, sizeof line, smaps);) {
        if (line[strcspn(line, "-:")] == '-') {
            in_segment = strstr(line, segment_name);
            segments += in_segment;
            mappings++;
        } else if (in_segment && strncmp(line, "Pss:", 4) == 0) {
            pss_kib += number_in(line + 4);
        }
    }
    fclose(smaps);
    printf("%d descriptors %d\n%d mappings %d\n", rank, count_descriptors(getpid(), ""), rank, mappings);
    printf("%d segment_mappings %d\n%d segment_pss_kib %ld\n", rank, segments, rank, pss_kib);
}

/* A rank's first send needs an answer from the launcher, which by then has read all that the rank told it. */
static void print_launcher_segments(void)
{
    rankrun_bundle *empty = NULL;
    require_ok(rankrun_bundle_create(NULL, 0, RANKRUN_COW, RANKRUN_CPU, &empty));
    require_ok(rankrun_send(job, empty, (rank + 1) % world_size, RANKRUN_COW, -1));
    rankrun_bundle_release(empty);
    require_ok(rankrun_barrier(job));
    printf("%d launcher_segments %d\n", rank, count_descriptors(getppid(), segment_name));
    require_ok(rankrun_barrier(job));
}

static void take_model(void)
{
    require_ok(rankrun_model(job, &model));
}

static void try_model(void)
{
    rankrun_bundle *again = NULL;
    rankrun_status status = rankrun_model(job, &again);
    if (status == RANKRUN_OK)
        printf("%d got %s model\n", rank, again == model ? "the same" : "another");
    else
        printf("%d status %d: %s\n", rank, status, rankrun_last_error());
}

static void release_model(void)
{
    rankrun_bundle_release(model);
}

static void save_model(const char *path)
{
    require_ok(rankrun_bundle_save(model, path));
}

static void init_again(void)
{
    rankrun_job *again = NULL;
    require_ok(rankrun_init(&again));
    require(again == job, "the second init gave another job");
}

static void finalize(void)
{
    rankrun_finalize(job);
}

static void barrier(void)
{
    require_ok(rankrun_barrier(job));
}

static void try_barrier(void)
{
    printf("%d barrier: %s\n", rank, rankrun_barrier(job) == RANKRUN_OK ? "ok" : rankrun_last_error());
}

static void print_place(void)
{
    printf("%d of %d, local %d of %d, restart %d\n", rank, world_size, rankrun_local_rank(job), rankrun_local_size(job),
           rankrun_restart_count(job));
}

static void print_variable(const char *name)
{
    const char *value = getenv(name);
    printf("%d %s=%s\n", rank, name, value ? value : "(unset)");
}

static void echo(const char *text)
{
    printf("%d echo [%s]\n", rank, text);
}

static void on_segv(int number, siginfo_t *info, void *context)
{
    (void)context;
    _exit(number == SIGSEGV && info->si_code == SEGV_ACCERR ? EXIT_HANDLED : EXIT_STEP_FAILED);
}

static void install_handler(void)
{
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_segv, .sa_flags = SA_SIGINFO}, NULL);
}

static void print_handler(void)
{
    struct sigaction current;
    sigaction(SIGSEGV, NULL, &current);
    printf("%d SIGSEGV is %s\n", rank, current.sa_handler == SIG_DFL ? "default" : "handled");
}

static void end_with_status(const char *status)
{
    exit(number_in(status));
}

static void end_with_signal(const char *number)
{
    raise(number_in(number));
}

static void wait_for_signal(void)
{
    pause();
}

static void truncate_file(const char *path)
{
    require(truncate(path, 0) == 0 && unlink(path) == 0, strerror(errno));
}

/* Changes every byte of the file in place. */
static void spoil_file(const char *path)
{
    FILE *file = fopen(path, "r+e");
    require(file && fseek(file, 0, SEEK_END) == 0, "cannot open the file");
    long size_bytes = ftell(file);
    rewind(file);
    while (size_bytes-- > 0)
        fputc(MARK, file);
    require(fclose(file) == 0, "cannot write the file");
}

static bool is_child;

/* A child takes the steps up to "join" while this process waits, and then this process takes those after it. */
static bool fork_child(void)
{
    pid_t child = fork();
    require(child >= 0, "cannot fork");
    is_child = child == 0;
    int status = 0;
    if (!is_child && waitpid(child, &status, 0) == child)
        printf("%d child ended with %d\n", rank, WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status));
    return is_child;
}

static const struct {
    const char *name;
    void (*plain)(void);
    void (*with_argument)(const char *argument);
} steps[] = {
    {"model", take_model, NULL},
    {"try_model", try_model, NULL},
    {"release", release_model, NULL},
    {"save", NULL, save_model},
    {"mark", mark_writable, mark_one},
    {"marks", print_marks, NULL},
    {"list", list_tensors, NULL},
    {"dump", dump_tensors, NULL},
    {"check_numbered", check_numbered, NULL},
    {"footprint", print_footprint, NULL},
    {"launcher_segments", print_launcher_segments, NULL},
    {"init", init_again, NULL},
    {"finalize", finalize, NULL},
    {"barrier", barrier, NULL},
    {"try_barrier", try_barrier, NULL},
    {"place", print_place, NULL},
    {"env", NULL, print_variable},
    {"echo", NULL, echo},
    {"handle_segv", install_handler, NULL},
    {"show_segv", print_handler, NULL},
    {"exit", NULL, end_with_status},
    {"raise", NULL, end_with_signal},
    {"pause", wait_for_signal, NULL},
    {"truncate", NULL, truncate_file},
    {"spoil", NULL, spoil_file},
};

static void take_step(char *word)
{
    char *after_rank = word;
    long chosen = strtol(word, &after_rank, 10);
    if (after_rank != word && chosen != rank)
        return;
    char *argument = after_rank == word ? word : after_rank + 1;
    const char *name = strsep(&argument, "=");
    for (size_t i = 0; i < sizeof steps / sizeof steps[0]; i++) {
        if (strcmp(name, steps[i].name) != 0)
            continue;
        if (argument)
            steps[i].with_argument(argument);
        else
            steps[i].plain();
        return;
    }
    require(false, "there is no such step");
}

int main(int argc, char **argv)
{
    /* Some steps crash on purpose: no core file, and no sanitizer's report in place of the signal. */
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    signal(SIGSEGV, SIG_DFL);
    require_ok(rankrun_init(&job));
    rank = rankrun_rank(job);
    world_size = rankrun_world_size(job);
    bool is_skipping = false;
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "fork") == 0)
            is_skipping = !fork_child();
        else if (strcmp(argv[i], "join") == 0 && is_child)
            _exit(EXIT_SUCCESS);
        else if (strcmp(argv[i], "join") == 0)
            is_skipping = false;
        else if (!is_skipping)
            take_step(argv[i]);
        fflush(stdout);
    }
    return EXIT_SUCCESS;
}
