/* Runs a function in each rank of a node made of forked processes, with the test in the launcher's place. */
#pragma once

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/scoped.h"
#include "collectives/collectives.h"
#include "support/harness.h"

/* Check's assertions write to one file, and so belong to one process. */
#define require(condition) require_at(condition, #condition, __FILE__, __LINE__)
#define require_ok(call) require((call) == RANKRUN_OK)
#define require_fails(call, status, part) require((call) == (status) && strstr(rankrun_last_error(), part))

static control_block node;
static collectives own_collectives, *const group = &own_collectives;
static int rank, size;

static inline void require_at(bool holds, const char *text, const char *file, int line)
{
    if (holds)
        return;
    dprintf(STDERR_FILENO, "%s:%d: rank %d of %d: %s (last error: %s)\n", file, line, rank, size, text,
            rankrun_last_error());
    _exit(EXIT_FAILURE);
}

/* Both are for private memory. */
static inline rankrun_status broadcast(void *bytes, size_t nbytes, int root)
{
    return collectives_broadcast(group, bytes, nbytes, root, (shared_address){0});
}

static inline rankrun_status allreduce(void *values, size_t count, rankrun_dtype dtype, rankrun_op op)
{
    return collectives_allreduce(group, values, count, dtype, op, (shared_address){0});
}

static inline void wait_until_gone(int peer)
{
    for (uint32_t seen = futex_event_read(&node.header->changes); !control_block_is_gone(&node, peer);
         seen = futex_event_read(&node.header->changes))
        futex_event_wait(&node.header->changes, seen, NO_DEADLINE);
}

/* Each rank must return from `body`, or kill itself with SIGKILL. */
static inline void run_ranks(int rank_count, void (*body)(void))
{
    static pid_t pids[NODE_MAX_RANKS];
    size = rank_count;
    node_shape shape = {.local_size = size, .node_count = 1, .collective_bytes = collectives_area_bytes(size)};
    scoped_fd fd = -1;
    assert_ok(control_block_create(&shape, &node, &fd));
    for (rank = 0; rank < size; rank++) {
        pids[rank] = fork();
        if (pids[rank] == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            require_ok(collectives_open(group, &node, rank));
            body();
            collectives_close(group, &node);
            _exit(EXIT_SUCCESS);
        }
        ck_assert_int_gt(pids[rank], 0);
    }
    int failures = 0, status;
    for (pid_t ended; (ended = wait(&status)) > 0;) {
        failures += status != 0 && !(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
        for (int peer = 0; peer < size; peer++) {
            if (pids[peer] == ended)
                control_block_depart(&node, peer, SLOT_EXITED);
        }
    }
    control_block_close(&node);
    ck_assert_msg(failures == 0, "%d of %d ranks failed", failures, size);
}
