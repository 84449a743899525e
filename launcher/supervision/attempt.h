/* What the ranks of one attempt are given in common: the control block, the master port, and the files in which Python
 * records its exceptions and crashes. */
#pragma once

#include "launcher_api/ipc.h"
#include "plan/launch.h"

enum {
    LOWEST_INHERITED_FD = 20 /* ranks inherit descriptors from here up, clear of the numbers that shell wrappers use */
};

typedef struct {
    const plan *plan;
    char run_id[256];
    int exception_log_fd; /* one of each for the job, since a template may serve every attempt */
    int crash_log_fd;

    int number; /* from 0 */
    int64_t started_ns;
    int64_t earlier_oom_kills; /* the kernel's count when it started, or negative if that is not known */
    control_block shared;
    int shared_fd;
    int master_port;
    int port_claim_fd;
    int error_file_fds[CONFIG_MAX_RANKS]; /* for each local rank, or -1 */
} attempt;

/* Once for the job. */
void attempt_init(attempt *self, const plan *planned);

/* Starts the attempt's clock. */
void attempt_begin(attempt *self, int number);

/* Creates what the ranks are given. It names the two logs in `common_env`. */
rankrun_status attempt_open(attempt *self, env_list *common_env);
void attempt_close(attempt *self);

/* Creates the file that torch's @record writes the rank's exception to, and names it in `env`. */
void attempt_offer_error_file(attempt *self, int local_rank, env_list *env);

/* Whether a process that ended so was, as far as can be told, killed by the kernel for lack of memory. */
bool attempt_ran_out_of_memory(const attempt *self, int wait_status);
