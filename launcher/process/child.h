/* Starts and signals the supervisor's children. Each dies with the supervisor. */
#pragma once

#include <sys/types.h>

#include "placement/binding.h"
#include "process/caller.h"

typedef struct {
    char *const *argv;
    char **envp;
    int streams[3];         /* its stdin, stdout and stderr */
    int kept_fds[2];        /* inherited under their own numbers; -1 for none */
    const binding *binding; /* or NULL */
    const caller_state *caller;
} child_program;

typedef struct {
    pid_t pid;
    int exec_errno; /* why the program could not be executed, or 0 */
    binding_refusal refusal;
} child_start;

/* Runs a program in a session of its own, where it can read the terminal and gets no signals from it. */
rankrun_status child_spawn(const child_program *program, child_start *result);

/* Warns if the system refused a part of a rank's binding, but only once in the life of this process. */
void child_warn_of_binding(binding_refusal refusal);

/* As fork(), for a child that runs the launcher's own code. Of the launcher's descriptors it keeps only `kept_fds`. */
pid_t child_fork(const int *kept_fds, size_t kept_count);

/* Signals a child and its process group. The child must not have been reaped: only then is its id still ours. */
void child_signal_group(pid_t pid, int signal_number);

/* Whether `pid` is a child that has not been reaped. */
bool child_is_ours(pid_t pid);

/* A wait status as a shell gives it: the exit status, or 128 + the signal. */
int child_exit_status(int wait_status);

/* "SIGSEGV" */
phrase child_signal_name(int signal_number);

/* "exited with status 3", "was killed by SIGSEGV" */
phrase child_ending_text(int wait_status);
