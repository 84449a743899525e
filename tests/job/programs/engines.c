/* A rank that prints "RANK/WORLD_SIZE" as the library sees them, then NAME=VALUE for each argument that is set. */
#include <stdio.h>
#include <stdlib.h>

#include <rankrun.h>

int main(int argc, char **argv)
{
    rankrun_job *job;
    if (rankrun_init(&job) != RANKRUN_OK) {
        fprintf(stderr, "%s\n", rankrun_last_error());
        return 1;
    }
    printf("%d/%d", rankrun_rank(job), rankrun_world_size(job));
    for (int i = 1; i < argc; i++) {
        const char *value = getenv(argv[i]);
        if (value)
            printf(" %s=%s", argv[i], value);
    }
    putchar('\n');
    rankrun_finalize(job);
    return 0;
}
