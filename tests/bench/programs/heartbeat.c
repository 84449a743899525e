/* Prints the seconds that one heartbeat takes, and then one reading of the clock. */
#include <rankrun.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum {
    CALLS = 5000000
};

static double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int main(void)
{
    rankrun_job *job;
    rankrun_status status = rankrun_init(&job);
    double start_s = now_s();
    for (int i = 0; i < CALLS && status == RANKRUN_OK; i++)
        status = rankrun_heartbeat(job);
    if (status != RANKRUN_OK) {
        fprintf(stderr, "%s\n", rankrun_last_error());
        return EXIT_FAILURE;
    }
    double middle_s = now_s(), end_s = middle_s;
    for (int i = 0; i < CALLS; i++)
        end_s = now_s();
    printf("%g %g\n", (middle_s - start_s) / CALLS, (end_s - middle_s) / CALLS);
    return EXIT_SUCCESS;
}
