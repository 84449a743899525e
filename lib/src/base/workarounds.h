/* Workarounds for other programs, for librankrun and the launcher. workarounds.c says which versions need each. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* GNU OpenMP keeps its worker threads between parallel regions, and in a forked child waits for them for ever. Call
 * the first before a fork, and the second in the child. */
void openmp_end_workers(void);
void openmp_forget_workers(void);

/* A runtime reads OMP_NUM_THREADS only once, which may have been before the fork. */
void openmp_set_thread_count(int count);

/* LLVM's runtime keeps a file in /dev/shm for each process, which only its destructor removes. This is for a process of
 * ours that ends without running destructors. */
void openmp_remove_file(pid_t pid);

/* Whether an exception, or a line of stderr, says that another rank has gone away. A wording that is not known counts
 * as a rank's own failure. */
bool lost_peer_is_meant(const char *text);

/* Whether it says that a framework gave up waiting for another process. */
bool timeout_is_meant(const char *text);

/* Whether a line of output is a Python debugger's prompt, or a frame is where one waits for its user. */
bool debugger_prompts_with(const char *line);
bool debugger_waits_in(const char *frame);

/* Whether a process is one that sends each of its signals twice. */
bool sender_signals_twice(pid_t sender);
