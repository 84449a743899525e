/* For rank programs that play one of several scenarios, named by their first argument, and check their own results. */
#pragma once

#include <dirent.h>
#include <rankrun.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define REQUIRE(condition) scenario_require(condition, #condition, __LINE__)
#define OK(call) REQUIRE((call) == RANKRUN_OK)
#define FAILS(call, status, part) REQUIRE((call) == (status) && strstr(rankrun_last_error(), part))
#define FOREVER (-1)

typedef struct {
    const char *name;
    void (*play)(void);
} scenario;

static rankrun_job *job;
static int rank, world_size;
static long scenario_number; /* the second argument */

static inline void scenario_require(bool holds, const char *condition, int line)
{
    if (holds)
        return;
    fprintf(stderr, "rank %d, line %d: %s does not hold; last error: %s\n", rank, line, condition,
            rankrun_last_error());
    _exit(EXIT_FAILURE);
}

static inline int scenario_main(int argc, char **argv, const scenario *scenarios)
{
    OK(rankrun_init(&job));
    rank = rankrun_rank(job);
    world_size = rankrun_world_size(job);
    REQUIRE(argc > 1);
    scenario_number = argc > 2 ? strtol(argv[2], NULL, 10) : 0;
    while (scenarios->name && strcmp(scenarios->name, argv[1]) != 0)
        scenarios++;
    REQUIRE(scenarios->name);
    scenarios->play();
    rankrun_finalize(job);
    return EXIT_SUCCESS;
}

/* A bundle with one tensor, "x", of that many 64-bit numbers, all `value`. */
static inline rankrun_bundle *make_numbers(int64_t value, int64_t count, rankrun_policy policy)
{
    int64_t *numbers = malloc((size_t)count * sizeof *numbers);
    REQUIRE(numbers);
    for (int64_t i = 0; i < count; i++)
        numbers[i] = value;
    rankrun_bundle *bundle = NULL;
    OK(rankrun_bundle_create(&(rankrun_spec){"x", RANKRUN_I64, 1, &count, numbers, NULL}, 1, policy, RANKRUN_CPU,
                             &bundle));
    free(numbers);
    return bundle;
}

static inline int64_t *numbers_of(const rankrun_bundle *bundle, const char *name)
{
    const rankrun_tensor *tensor = rankrun_bundle_find(bundle, name);
    REQUIRE(tensor);
    return tensor->data;
}

static inline void send_number(int64_t value, int to, rankrun_policy policy)
{
    rankrun_bundle *bundle = make_numbers(value, 1, RANKRUN_SHARED);
    OK(rankrun_send(job, bundle, to, policy, FOREVER));
    rankrun_bundle_release(bundle);
}

static inline rankrun_bundle *receive(int from)
{
    rankrun_bundle *bundle = NULL;
    OK(rankrun_recv(job, from, FOREVER, &bundle));
    return bundle;
}

static inline int64_t receive_number(int from)
{
    rankrun_bundle *bundle = receive(from);
    int64_t value = *numbers_of(bundle, "x");
    rankrun_bundle_release(bundle);
    return value;
}

/* Returns once a rank is gone, without touching what it sent. */
static inline void await_departure(void)
{
    REQUIRE(rankrun_barrier(job) == RANKRUN_E_PEER_GONE);
}

static inline void await_success(pid_t child)
{
    int status = -1;
    REQUIRE(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

static inline int count_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    REQUIRE(folder);
    int count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

/* The lines of a file that have `part` in them; and in `*figure`, if it is given, the number after the last. */
static inline int count_lines(const char *path, const char *part, long *figure)
{
    FILE *file = fopen(path, "re");
    REQUIRE(file);
    int count = 0;
    for (char line[512]; fgets(line, sizeof line, file);) {
        const char *found = strstr(line, part);
        count += found != NULL;
        if (found && figure)
            *figure = strtol(found + strlen(part), NULL, 10);
    }
    fclose(file);
    return count;
}

static inline int count_tensor_mappings(void)
{
    return count_lines("/proc/self/maps", "rankrun-t", NULL);
}
