/* Writes the model, and runs rankrun on rank.c. */
#include "jobs.h"

#include <libgen.h>

#include "support/models.h"

char *program(const char *name)
{
    char *self = realpath("/proc/self/exe", NULL);
    ck_assert_ptr_nonnull(self);
    char *path = test_format("%s/%s", dirname(self), name);
    free(self);
    return path;
}

static void prepare_with_filler(int gpu_count, int64_t filler_bytes)
{
    testbed_open(gpu_count);
    WRITE_MODEL("model.safetensors", {"bytes", RANKRUN_U8, .shape = {3}, .value = 7, .step = 1},
                {"empty", .shape = {0}, .ndim = 1}, {"filler", .shape = {filler_bytes / 4}},
                {"weight", .shape = {100}, .value = 10, .step = 1}, {"tied", .tied_to = "weight"});
}

void prepare(int gpu_count)
{
    prepare_with_filler(gpu_count, 100000);
}

void prepare_large(void)
{
    prepare_with_filler(1, 16 << 20);
}

process start_job(const char *flags, const char *scenario)
{
    const char *arguments[32] = {program("rankrun"), "--start-method", test_start_method()};
    size_t count = 3;
    for (char *word = strtok(test_format("%s", flags), " "); word; word = strtok(NULL, " "))
        arguments[count++] = word;
    arguments[count++] = program("gpu_rank");
    for (char *word = strtok(test_format("%s", scenario), " "); word; word = strtok(NULL, " "))
        arguments[count++] = word;
    return process_start(arguments, NULL);
}

char *finish_job(process job, int expected_status)
{
    process_finish(&job);
    testbed_check_rules();
    assert_status(job, expected_status);
    return expected_status == 0 ? job.out : job.err;
}

char *run_job(const char *flags, const char *scenario, int expected_status)
{
    return finish_job(start_job(flags, scenario), expected_status);
}
