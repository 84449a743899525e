/* Sets the small job up, and checks what it leaves. */
#include "small_job.h"

#include <glob.h>
#include <jansson.h>

#include "base/scoped.h"
#include "support/models.h"

#define SAVED "out/saved.safetensors"
#define REPORT "out/report.json"
#define OLD_CONTENTS "what an earlier job saved"

static const char job_ini[] = "[job]\n"
                              "command = '" BIN_DIR "/fault_rank' " SAVED "\n"
                              "ranks = 2\n"
                              "output = tagged\n"
                              "[model]\n"
                              "path = model.safetensors\n"
                              "clone = clone\n"
                              "readonly = read*\n"
                              "shared = shared\n"
                              "[env]\n"
                              "GREETING = hello\n"
                              "[rank 1]\n"
                              "clone = cow\n";

/* Element i of each is i. The first is large enough for a huge page, and for a second loading thread. */
static const model_tensor tensors[] = {
    {"readonly", .shape = {640, 1024}, .step = 1},
    {"cow", .shape = {2000}, .step = 1},
    {"clone", .shape = {3, 5}, .step = 1},
    {"shared", .shape = {7}, .step = 1},
    {"tied_to_the_tensor_named_cow", .tied_to = "cow"},
};

void small_job_write(void)
{
    test_write_file("job.ini", job_ini);
    model_write("model.safetensors", tensors, COUNT_OF(tensors));
}

process small_job_start(void (*prepare)(void))
{
    test_write_file(SAVED, OLD_CONTENTS);
    unlink(REPORT);
    return process_start(JOB("-c", "job.ini", "--report", REPORT), prepare);
}

/* The values are those that rank.c sends. */
static bool saved_file_is_new(void)
{
    rankrun_bundle *saved = NULL;
    if (rankrun_bundle_load(SAVED, RANKRUN_READONLY, RANKRUN_CPU, &saved) != RANKRUN_OK)
        return false;
    const rankrun_tensor *sums = rankrun_bundle_find(saved, "sums");
    const int32_t expected[] = {1, 20, 200};
    bool is_right = sums && sums->nbytes == sizeof expected && memcmp(sums->data, expected, sizeof expected) == 0;
    rankrun_bundle_release(saved);
    return is_right;
}

/* The exit status that the report gives, or -1. */
static int reported_status(void)
{
    json_t *report = json_load_file(REPORT, 0, NULL);
    const json_t *status = json_object_get(report, "exit_status");
    int value = json_is_integer(status) ? (int)json_integer_value(status) : -1;
    json_decref(report);
    return value;
}

/* Removes them too, so that one run's are not blamed on the next. */
static bool has_temporary_files(void)
{
    glob_t found;
    if (glob("out/.[!.]*", 0, NULL, &found) != 0)
        return false;
    for (size_t i = 0; i < found.gl_pathc; i++)
        unlink(found.gl_pathv[i]);
    globfree(&found);
    return true;
}

const char *small_job_flaw(const process *job)
{
    if (has_temporary_files())
        return "it left a temporary file";
    if (strstr(job->err, "wrong result"))
        return "a rank got a wrong result";
    if (!saved_file_is_new() && (job->status == 0 || strcmp(test_read_file(SAVED), OLD_CONTENTS) != 0))
        return "the saved file is wrong";
    bool has_report = access(REPORT, F_OK) == 0 && *test_read_file(REPORT);
    if ((job->status == 0 || has_report) && reported_status() != job->status)
        return "the report is wrong";
    if (job->status == 0 && (!strstr(job->out, "rank 0 is done\n") || !strstr(job->out, "rank 1 is done\n")))
        return "it lost output";
    return NULL;
}
