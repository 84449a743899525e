/* "fault_deny ENOSYS|EPERM COMMAND..." runs a command where the newer system calls fail with that error. */
#include "support/deny.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/exit.h"

int main(int argc, char **argv)
{
    int errno_value = argc < 3                         ? 0
                      : strcmp(argv[1], "ENOSYS") == 0 ? ENOSYS
                      : strcmp(argv[1], "EPERM") == 0  ? EPERM
                                                       : 0;
    if (errno_value == 0) {
        fprintf(stderr, "usage: %s ENOSYS|EPERM COMMAND...\n", program_invocation_short_name);
        return EXIT_REFUSED;
    }
    if (!deny_newer_calls(errno_value)) {
        perror(NO_SECCOMP);
        return EXIT_LAUNCHER_FAILED;
    }
    execvp(argv[2], argv + 2);
    perror(argv[2]);
    return EXIT_NOT_FOUND;
}
