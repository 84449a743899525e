/* This machine as plain data, so that planning needs no system calls and can be tested on any layout. */
#pragma once

#include <stdio.h>
#include <sys/resource.h>

#include "launcher_api/tensors.h"
#include "placement/mask.h"
#include "placement/other_gpus.h"

/* The parts of a machine that cost time to find out. The allowed CPUs are always known. */
typedef enum {
    MACHINE_QUOTA = 1 << 0,    /* for ranks = cpu | auto, and bound ranks' threads */
    MACHINE_TOPOLOGY = 1 << 1, /* for bind, cpus and numa_node */
    MACHINE_MEMORY = 1 << 2,   /* for a model */
    MACHINE_GPUS = 1 << 3,     /* for device = cuda, and ranks = gpu | xpu | auto. Starts a short-lived child */
    MACHINE_ALL = (1 << 4) - 1
} machine_part;

typedef struct {
    int id;
    int core;    /* the lowest id among the threads of its core */
    int package; /* its socket */
    int node;
} cpu_info;

typedef struct {
    int id;
    int memory_node; /* itself if the job may use its memory, else the nearest node whose memory it may use */
    uint64_t memory_bytes;
} node_info;

/* A part that was not probed is all zeros. */
typedef struct {
    id_mask allowed_cpus;

    int quota_cpus; /* the tightest cgroup's CPU quota, rounded up; 0 for none */

    cpu_info *cpus; /* the allowed ones, in order of id */
    size_t cpu_count;
    node_info *nodes; /* all that are online, in order of id. A kernel without NUMA has node 0 */
    size_t node_count;

    uint64_t memory_limit_bytes; /* 0 if unknown */
    phrase memory_limit_source;  /* "RAM plus swap", "the limit of cgroup \"/job\"" */

    gpu_list gpus;
    int gpu_nodes[GPU_MAX_COUNT]; /* -1 if unknown */
    phrase no_gpu_reason;         /* why `gpus` is empty */
    bool is_cuda_broken;          /* the machine seems to have GPUs, but CUDA failed to list them */
    gpu_tally amd_gpus;
    gpu_tally intel_gpus;
    struct rlimit descriptors; /* on open files, of which uploads need many */
} machine;

/* Fills in `parts`, a union of machine_part. Having no GPU, cgroup or sysfs is no error. Free the result even after a
 * failure. `measured_gpus` is as for cuda_list_gpus(). */
rankrun_status machine_probe(unsigned parts, uint64_t measured_gpus, machine *result);
void machine_free(machine *self);

/* The same for tests: for a process that may use `allowed_cpus`, with /proc, /sys and /dev looked for under the folder
 * `root`. The nodes still come from libnuma. */
rankrun_status machine_probe_under(const char *root, const id_mask *allowed_cpus, unsigned parts,
                                   uint64_t measured_gpus, machine *result);

/* How many processes the kernel has killed for lack of memory in this cgroup, or if it does not tell, on this machine.
 * -1 if unknown. A rise between a rank's start and its SIGKILL names the cause. */
int64_t machine_count_oom_kills(void);

/* Prints the CPUs, nodes, limits and each GPU's node as lines of "label: value", from a probe of MACHINE_ALL. */
void machine_print(const machine *self, FILE *to);
