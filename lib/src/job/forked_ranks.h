/* The ranks of one attempt, as the process that forked them sees them. Where the system refuses the launcher a
 * subreaper, that process stays their parent and passes their exits on. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/array.h"

/* An item of the arrays below. */
typedef struct {
    pid_t pid;
    bool is_reported;
} forked_rank;

/* Sends a MESSAGE_EXITED for each rank that ends, until the launcher sends any message or is gone. It reaps none, since
 * the launcher may still signal their groups. SIGCHLD must be blocked. */
rankrun_status forked_ranks_report(array *ranks, int socket_fd);

/* Kills the ranks with their process groups, and reaps them. */
void forked_ranks_kill(const array *ranks);
