/* Which CPUs and NUMA node each rank gets: decided without system calls, then applied. */
#pragma once

#include <sys/types.h>

#include "config/config.h"
#include "placement/machine.h"

/* Plain data, so that it can be sent to a forked rank. */
typedef struct {
    id_mask cpus;   /* empty: the rank keeps the launcher's */
    int node;       /* where its memory goes (MPOL_PREFERRED), or -1 */
    int core_count; /* its share of cores, for OMP_NUM_THREADS; 0 if it is not bound */
} binding;

/* What is asked for one rank, besides the job's `bind`. */
typedef struct {
    const rank_setting *cpus;      /* the RANK_CPUS setting that wins for it, or NULL */
    const rank_setting *numa_node; /* the same for RANK_NUMA_NODE */
    int gpu;                       /* its CUDA ordinal, or -1 */
} binding_request;

/* The union of machine_part that planning this config needs. */
unsigned binding_parts_needed(const config *settings);

/* The set of GPUs that the config may put its model on, whose free memory the plan needs. */
uint64_t binding_gpus_to_measure(const config *settings);

/* The number of ranks on this node, with auto, cpu and gpu resolved. At least 1, after a fault too. */
int binding_count_ranks(const config *settings, const machine *host, faults *found);

/* Fills in results[i] for each local rank. A CPU or node that is not available is added to `found`, and gives
 * RANKRUN_E_INVALID. */
rankrun_status binding_plan(const machine *host, bind_mode mode, const binding_request *requests, size_t count,
                            binding *results, faults *found);

/* Whether binding_plan() would bind any rank. If not, no bindings need be kept. */
bool binding_is_wanted(const config *settings);

/* "CPUs 0-3, node 0", or "not bound". */
phrase binding_text(const binding *self);

/* The rest is in apply.c, and makes system calls. */

/* The errno of each step that the system refused, else 0. */
typedef struct {
    int cpus_errno;
    int memory_errno;
} binding_refusal;

/* Binds the calling thread, and what it starts or executes. Only makes system calls, so it is safe after vfork(). */
binding_refusal binding_apply(const binding *self);

/* Sets only the CPUs, of another process: a memory policy can be set only by the process itself. */
binding_refusal binding_apply_cpus(const binding *self, pid_t pid);

/* The warning for a refusal; empty if nothing was refused. */
phrase binding_refusal_text(binding_refusal refusal);

/* Spreads a new, still empty mapping of a memfd over `nodes`; with none it does nothing. Call it from the thread that
 * then fills the mapping or starts the threads that do. It changes that thread's memory policy and leaves none on the
 * memfd, where it would also decide the node of each page that a rank copies on write. */
binding_refusal binding_interleave(void *base, uint64_t size_bytes, const id_mask *nodes);
