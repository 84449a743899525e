/* Runs the probe under the launcher. */
#include "support/probe.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum {
    MOST_WORDS = 128
};

static size_t append_words(const char **argv, size_t count, const char *text)
{
    char *rest = test_format("%s", text);
    for (const char *word; (word = strtok_r(rest, " ", &rest));) {
        ck_assert_uint_lt(count + 2, MOST_WORDS);
        argv[count++] = word;
    }
    return count;
}

const char *const *probe_command(const char *flags, const char *steps)
{
    static const char *argv[MOST_WORDS] = {RANKRUN};
    size_t count = append_words(argv, 1, test_format("--start-method %s %s", test_start_method(), flags));
    argv[count++] = PROBE;
    argv[append_words(argv, count, steps)] = NULL;
    return argv;
}

const char *probe_output(const char *flags, const char *steps)
{
    process job = process_run(probe_command(flags, steps));
    assert_status(job, 0);
    ck_assert_msg(job.err_bytes == 0, "a healthy job wrote to stderr:\n%.3000s", job.err);
    return job.out;
}

long probe_figure(const char *output, int rank, const char *label)
{
    const char *lines = test_format("\n%s", output), *start = test_format("\n%d %s ", rank, label);
    assert_contains(lines, start);
    return strtol(strstr(lines, start) + strlen(start), NULL, 10);
}

void probe_check_dump(int rank, const model_tensor *tensor)
{
    const char *path = test_format("%d.%s", rank, tensor->name);
    struct stat status;
    ck_assert_msg(stat(path, &status) == 0 && (size_t)status.st_size == model_tensor_bytes(tensor) &&
                      model_tensor_matches(tensor, test_read_file(path)),
                  "rank %d does not have the file's bytes for %s", rank, tensor->name);
}
