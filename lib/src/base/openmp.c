/* Removes the file that LLVM's OpenMP runtime leaves in /dev/shm. */
#include "base/openmp.h"

#include <stdio.h>
#include <unistd.h>

void openmp_remove_file(pid_t pid)
{
    char path[96];
    snprintf(path, sizeof path, "/dev/shm/__KMP_REGISTERED_LIB_%d_%d", pid, (int)getuid());
    unlink(path);
}
