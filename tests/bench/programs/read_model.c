/* A rank that adds up every STRIDEth 32-bit word of each tensor in the model, and prints the sum and the time. */
#include <inttypes.h>
#include <rankrun.h>
#include <time.h>

#include "hold.h"

static uint32_t tensor_sum(const rankrun_tensor *tensor, size_t stride)
{
    const uint32_t *words = tensor->data;
    size_t count = tensor->nbytes / sizeof *words;
    uint32_t sum = 0;
    if (stride == 1) { /* a loop of its own, so that it is vectorised */
        for (size_t i = 0; i < count; i++)
            sum += words[i];
        return sum;
    }
    for (size_t i = 0; i < count; i += stride)
        sum += words[i];
    return sum;
}

int main(int argc, char **argv)
{
    size_t stride = argc == 2 ? strtoull(argv[1], NULL, 10) : 0;
    if (stride == 0) {
        fputs("usage: read_model STRIDE\n", stderr);
        return EXIT_FAILURE;
    }
    rankrun_job *job;
    rankrun_bundle *model;
    if (rankrun_init(&job) != RANKRUN_OK || rankrun_model(job, &model) != RANKRUN_OK) {
        fprintf(stderr, "%s\n", rankrun_last_error());
        return EXIT_FAILURE;
    }
    uint32_t sum = 0;
    for (size_t i = 0; i < rankrun_bundle_count(model); i++)
        sum += tensor_sum(rankrun_bundle_at(model, i), stride);

    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    printf("%" PRIu32 " %jd.%09ld\n", sum, (intmax_t)now.tv_sec, now.tv_nsec);
    bool held = hold_if_asked();
    rankrun_bundle_release(model);
    rankrun_finalize(job);
    return held ? EXIT_SUCCESS : EXIT_FAILURE;
}
