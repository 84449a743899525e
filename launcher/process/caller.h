/* What the launcher changes about its own process, and gives back to each program that it starts. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <sys/resource.h>

typedef struct {
    sigset_t mask;
    bool ignores_children; /* SIGCHLD was ignored, which would keep exit statuses from the launcher */
    struct rlimit descriptors;
} caller_state;

/* Opens /dev/null on any of descriptors 0 to 2 that is closed, so that nothing else gets those numbers. */
void caller_fill_standard_streams(void);

/* Saves the state, then blocks `signals` and takes all the descriptors that the hard limit allows. */
void caller_save(caller_state *self, const sigset_t *signals);

/* Makes system calls only, so it is safe after vfork(). */
void caller_restore(const caller_state *self);

/* Whether the launcher inherited the signal as ignored, as under nohup. */
bool caller_ignores(int signal_number);
