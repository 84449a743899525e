/* What became of each rank of one attempt: the facts that both the failure report and --report are made from. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "launcher_api/ipc.h"
#include "report/exception.h"

typedef struct {
    pid_t pid; /* 0 if it never started */
    bool has_ended;
    int wait_status;
    int signal_sent; /* the last one with which the launcher tried to end it, or 0 */
    int missed_peer; /* the rank that it was told is gone, or -1 */
    bool was_out_of_memory;
    int64_t started_ns;
    int64_t ended_ns;
    uint64_t peak_memory_bytes;
    const fault_message *fault;        /* its last write to a readonly tensor, or NULL */
    const fault_message *gpu_readonly; /* one of its readonly GPU tensors, or NULL */
    uncaught_exception raised;         /* before the launcher tried to end it */
} rank_outcome;

/* The stalls of one attempt, and the times of the last. */
typedef struct {
    int count;
    int64_t began_ns;
    int64_t found_ns;
} stall_record;

typedef struct {
    int attempt;
    int first_rank;
    int rank_count;
    const rank_outcome *ranks;
    int64_t started_ns;
    int64_t ended_ns;
    int master_port;
    bool has_policy_flag; /* a flag beats the config file, so a suggested fix must be a flag too */

    int failed;              /* the local rank that failed first, or -1 */
    const char *stderr_tail; /* its last lines, or those of a template that failed */
    const char *exception;   /* quoted, or "" */
    bool was_only_printed;   /* that is its last traceback, which it may have handled */
    const char *crash_stack; /* its Python frames at a fatal signal, or NULL */
    const char *log_folder;  /* or NULL */

    stall_record stall;
    struct json_t *stacks; /* the last that were taken for a stall or before a stop, or NULL */
} attempt_outcome;
