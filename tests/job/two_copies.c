/* A rank of two that loads the two copies of the library that its arguments name, and mixes their calls. */
#include <dlfcn.h>
#include <rankrun.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define CALL(copy, name, ...) ((__typeof__(rankrun_##name) *)dlsym(copy, "rankrun_" #name))(__VA_ARGS__)
#define REQUIRE(condition) require(condition, #condition, __LINE__)
#define OK(call) require((call) == RANKRUN_OK, #call, __LINE__)
#define FAILS(copy, call, status, part) REQUIRE((call) == (status) && strstr(CALL(copy, last_error), part))

static void require(bool holds, const char *condition, int line)
{
    if (holds)
        return;
    fprintf(stderr, "line %d: %s does not hold\n", line, condition);
    _exit(EXIT_FAILURE);
}

static void *load(const char *path)
{
    void *copy = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    REQUIRE(copy);
    return copy;
}

static void expect_children_to_be_refused(void *copy, const char *program, const char *path)
{
    for (int execs = 0; execs < 2; execs++) {
        rankrun_job *none;
        int status = -1;
        pid_t child = fork();
        if (child == 0 && execs)
            execl(program, program, path, NULL);
        if (child == 0) {
            FAILS(copy, CALL(copy, init, &none), RANKRUN_E_INVALID, "forked child");
            _exit(execs);
        }
        REQUIRE(child > 0 && waitpid(child, &status, 0) == child && status == 0);
    }
}

static void use_both(void *one, void *other, rankrun_job *job)
{
    int rank = CALL(one, rank, job);
    int64_t value = rank + 1;
    REQUIRE(CALL(other, rank, job) == rank && CALL(other, world_size, job) == 2);
    OK(CALL(rank == 0 ? one : other, allreduce, job, &value, 1, RANKRUN_I64, RANKRUN_SUM));
    REQUIRE(value == 3);

    rankrun_bundle *model, *again, *made, *received;
    OK(CALL(one, model, job, &model));
    OK(CALL(other, model, job, &again));
    REQUIRE(model == again);
    CALL(other, bundle_release, model);
    CALL(one, bundle_release, again);
    FAILS(other, CALL(other, model, job, &again), RANKRUN_E_NO_MODEL, "released the model");

    rankrun_spec spec = {.name = "x", .dtype = RANKRUN_I64, .data = &value};
    OK(CALL(one, bundle_create, &spec, 1, RANKRUN_SHARED, RANKRUN_CPU, &made));
    OK(CALL(other, send, job, made, 1 - rank, RANKRUN_SHARED, -1));
    OK(CALL(one, recv, job, RANKRUN_ANY, -1, &received));
    void *common = CALL(other, bundle_find, rank == 0 ? made : received, "x")->data;
    REQUIRE(*(int64_t *)common == 3);
    FAILS(other, CALL(other, allreduce, job, common, 1, RANKRUN_I64, RANKRUN_SUM), RANKRUN_E_INVALID, "shared memory");
    CALL(other, bundle_release, made);
    CALL(other, bundle_release, received);
}

int main(int argc, char **argv)
{
    rankrun_job *job = NULL, *same;
    void *first = load(argv[1]);
    if (argc == 2) { /* a program that a rank started */
        FAILS(first, CALL(first, init, &job), RANKRUN_E_INVALID, "child of a rank");
        return EXIT_SUCCESS;
    }

    /* With a third argument, the second copy is the first to join. */
    if (argc == 3)
        OK(CALL(first, init, &job));
    void *second = load(argv[2]);
    REQUIRE(dlsym(first, "rankrun_init") != dlsym(second, "rankrun_init"));
    OK(CALL(second, init, &same));
    if (argc > 3)
        OK(CALL(first, init, &job));
    REQUIRE(job == same);
    use_both(argc == 3 ? first : second, argc == 3 ? second : first, job);
    expect_children_to_be_refused(second, argv[0], argv[2]);

    CALL(first, finalize, job);
    REQUIRE(dlclose(first) == 0);
    OK(CALL(second, barrier, job));
    CALL(second, finalize, job);
    FAILS(second, CALL(second, barrier, job), RANKRUN_E_INVALID, "after rankrun_finalize()");
    return EXIT_SUCCESS;
}
