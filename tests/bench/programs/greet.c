/* The least that a rank can do and still be checked: prints "RANK PID", under any of the launchers. */
#include <unistd.h>

#include "hold.h"

int main(void)
{
    const char *const variables[] = {"RANK", "PMI_RANK", "OMPI_COMM_WORLD_RANK"};
    for (size_t i = 0; i < sizeof variables / sizeof *variables; i++) {
        const char *rank = getenv(variables[i]);
        if (rank) {
            printf("%s %d\n", rank, getpid());
            return hold_if_asked() ? EXIT_SUCCESS : EXIT_FAILURE;
        }
    }
    fputs("no launcher gave this process a rank\n", stderr);
    return EXIT_FAILURE;
}
