/* What a process that forks, or is killed, has to do for the OpenMP runtimes in it. There may be several, since
 * Python's wheels each bring their own. */
#pragma once

#include <sys/types.h>

/* GNU OpenMP keeps its worker threads between parallel regions, and in a forked child waits for them for ever. Call
 * the first before a fork, and the second in the child. */
void openmp_end_workers(void);
void openmp_forget_workers(void);

void openmp_set_thread_count(int count);

/* LLVM's runtime keeps a file in /dev/shm for each process, which only its destructor removes. This is for a process of
 * ours that ends without running destructors. */
void openmp_remove_file(pid_t pid);
