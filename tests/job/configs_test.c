/* Each file in configs/ runs as its comments say, and does what they say. */
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/scoped.h"
#include "support/process.h"

enum {
    RANKS = 4
};

/* The first letter of the policy of each rank, for the embedding, the hidden layer and the head; "w" is cow. */
static const struct {
    const char *name;
    const char *policies[RANKS];
} examples[] = {
    {"data-parallel.ini", {"ccc", "ccc", "ccc", "ccc"}},
    {"frozen-base.ini", {"rrc", "rrc", "rrc", "rrc"}},
    {"hogwild.ini", {"sss", "sss", "sss", "sss"}},
    {"mixed.ini", {"rss", "rss", "rww", "rrc"}},
};

/* Makes the test's folder look like the top of the repository after the quickstart, and returns the config's path. */
static const char *repository_imitate(const char *name)
{
    const char *path = test_format("configs/%s", name);
    /* Fewer steps are enough here, and an unoptimised build is slow. */
    char *text = test_read_file(test_format("%s/%s", SOURCE_DIR, path)), *steps = strstr(text, "--steps 100");
    if (steps)
        steps[strlen("--steps 10")] = ' ';
    test_write_file(path, text);
    test_write_file("README.md", test_read_file(SOURCE_DIR "/docs/configuration.md")); /* any prose will do */
    test_write_file("build/release/.keep", "");
    ck_assert_int_eq(symlink(BIN_DIR, "build/release/bin"), 0);
    process init = process_run(ARGS(BIN_DIR "/bytelm", "init", "build/bytelm.safetensors"));
    assert_status(init, 0);
    return path;
}

TEST_EACH(it_trains_and_the_loss_falls, COUNT_OF(examples))
{
    process job = process_run(JOB("-c", repository_imitate(examples[_i].name)));
    assert_status(job, 0);
    const char *first = strstr(job.out, ": loss "), *last = strstr(job.out, " -> ");
    ck_assert_msg(first && last, "%s", job.out);
    ck_assert_double_lt(strtod(last + strlen(" -> "), NULL), strtod(first + strlen(": loss "), NULL));
}

static const char *policy_named_by(char letter)
{
    return letter == 'c' ? "clone" : letter == 'r' ? "readonly" : letter == 's' ? "shared" : "cow";
}

TEST_EACH(each_rank_gets_the_policies_that_it_describes, COUNT_OF(examples))
{
    static const char *const tensors[] = {"embed.weight", "hidden.bias", "head.weight"};
    process job = process_run(JOB("-c", repository_imitate(examples[_i].name), BIN_DIR "/list_tensors"));
    assert_status(job, 0);
    for (int rank = 0; rank < RANKS; rank++) {
        for (size_t i = 0; i < COUNT_OF(tensors); i++) {
            const char *line = strstr(job.out, test_format("%d %s ", rank, tensors[i]));
            ck_assert_msg(line, "%s", job.out);
            assert_contains(test_format("%.*s", (int)strcspn(line, "\n"), line),
                            test_format(" %s ", policy_named_by(examples[_i].policies[rank][i])));
        }
    }
}

/* Its own command needs a real GPU, so another takes its place. */
TEST(the_gpu_config_starts_a_rank_on_each_gpu)
{
    const char *runtime = BUILD_DIR "/lib/libcuda_standin.so";
    if (access(runtime, F_OK) < 0)
        test_skip("the stand-in for CUDA was not built, for lack of the toolkit");
    const char *path = repository_imitate("gpu.ini");
    test_write_file("gpus/.keep", "");
    setenv("RANKRUN_CUDART", runtime, 1);
    setenv("STANDIN_DIR", "gpus", 1);
    setenv("CUDA_VISIBLE_DEVICES", "0,1", 1);
    process job = process_run(JOB("-v", "-c", path, BIN_DIR "/rank_obey", ":take", ":ready"));
    assert_status(job, 0);
    ck_assert_int_eq(text_count(job.out, "ready"), 2);
    assert_contains(job.err, "cuda:1");
}

TEST(no_config_is_left_untested)
{
    glob_t files;
    ck_assert_int_eq(glob(SOURCE_DIR "/configs/*", 0, NULL, &files), 0);
    ck_assert_uint_eq(files.gl_pathc, COUNT_OF(examples) + 1);
    globfree(&files);
}

TEST(one_run_reports_the_faults_of_the_file_and_of_the_plan)
{
    test_write_file("job.ini", "[job]\nranks = 2\nbind = core\n[model]\npath = build/bytelm.safetensors\n"
                               "clone = haed.*\n[rank 2]\npolicy = clon\n");
    repository_imitate(examples[0].name);
    process job = process_run(JOB("-c", "job.ini", BIN_DIR "/list_tensors"));
    assert_status(job, 2);
    ck_assert_str_eq(job.out, "");
    assert_contains(job.err, "rankrun: job.ini:3: unknown bind \"core\"; did you mean \"cores\"?\n");
    assert_contains(job.err, "rankrun: job.ini:6: ");
    assert_contains(job.err, "rankrun: job.ini:7: ");
    assert_contains(job.err, "rankrun: job.ini:8: unknown policy \"clon\"; did you mean \"clone\"?\n");
    ck_assert_int_eq(text_count(job.err, "rankrun: "), 4);
}
