/* LLVM's OpenMP runtime keeps a file in /dev/shm for each process, which only its destructor removes. */
#pragma once

#include <sys/types.h>

/* For a process of ours that ends without running destructors. */
void openmp_remove_file(pid_t pid);
