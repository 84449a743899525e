/* Finds out what this machine has.
 *
 * libnuma gives the nodes, with their CPUs, memory and distances. It has no calls for a CPU's core and socket, for
 * cgroup limits or for a PCI device's node, so those are read from /sys and /proc. Where /sys shows nothing, the
 * machine is taken to be one node of single-threaded cores. */
#include "placement/machine.h"

#include <numa.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "placement/kernel_file.h"
#include "placement/limits.h"

/* Replaces libnuma's own, which prints to stderr when a sandbox hides part of /sys. */
__attribute__((visibility("default"))) void numa_warn(int num, char *fmt, ...)
{
    (void)num;
    (void)fmt;
}

static cpu_info probe_cpu(const char *root, int id, int default_node)
{
    kernel_path folder = kernel_path_format("%s/sys/devices/system/cpu/cpu%d/topology", root, id);
    uint64_t first_sibling = (uint64_t)id, package = 0;
    kernel_file_number(folder.text, "thread_siblings_list", "", &first_sibling);
    kernel_file_number(folder.text, "physical_package_id", "", &package);
    int node = numa_node_of_cpu(id);
    return (cpu_info){
        .id = id, .core = (int)first_sibling, .package = (int)package, .node = node >= 0 ? node : default_node};
}

static node_info probe_node(const char *root, int id)
{
    long long size_bytes = numa_node_size64(id, NULL);
    uint64_t memory_bytes = size_bytes >= 0 ? (uint64_t)size_bytes : limits_meminfo_bytes(root, "MemTotal:");
    return (node_info){.id = id, .memory_bytes = memory_bytes, .memory_node = id};
}

/* The nodes that "numactl --membind" or "srun --mem-bind" has left. A line is "ADDRESS bind[=FLAGS]:NODES ...".
 * numa_get_membind() would overlook a policy that has flags, and fails where the system call is denied. */
static bool read_bound_nodes(const char *root, id_mask *nodes)
{
    char policy[256];
    if (!kernel_file_text(root, "proc/self/numa_maps", " ", policy, sizeof policy))
        return false;
    policy[strcspn(policy, " ")] = '\0';
    const char *list = strchr(policy, ':');
    return list && strncmp(policy, "bind", strlen("bind")) == 0 && mask_parse(list + 1, nodes);
}

/* The nodes that have memory which both the cpuset and the inherited memory policy allow. */
static id_mask usable_nodes(const char *root, const machine *self)
{
    id_mask bound, usable = {0};
    bool is_bound = read_bound_nodes(root, &bound);
    for (const node_info *node = self->nodes; node < self->nodes + self->node_count; node++)
        if (node->memory_bytes > 0 && numa_bitmask_isbitset(numa_all_nodes_ptr, (unsigned)node->id) &&
            (!is_bound || mask_has(&bound, node->id)))
            mask_add(&usable, node->id);
    return usable;
}

/* `from` itself if there are no candidates. */
static int nearest_node(int from, const id_mask *candidates)
{
    int nearest = from;
    for (int id = mask_next(candidates, 0); id >= 0; id = mask_next(candidates, id + 1))
        if (nearest == from || numa_distance(from, id) < numa_distance(from, nearest))
            nearest = id;
    return nearest;
}

/* It does not ask numa_available(), which fails where memory policies are denied: these calls only read /sys. */
static rankrun_status probe_topology(const char *root, machine *self)
{
    int last_node = numa_max_node(); /* 0 if /sys lists none */
    self->cpus = calloc((size_t)mask_count(&self->allowed_cpus), sizeof *self->cpus);
    self->nodes = calloc((size_t)last_node + 1, sizeof *self->nodes);
    if (!self->cpus || !self->nodes)
        return error_no_memory();
    for (int id = 0; id <= last_node; id++)
        if (id == last_node || numa_bitmask_isbitset(numa_nodes_ptr, (unsigned)id))
            self->nodes[self->node_count++] = probe_node(root, id);
    for (int id = mask_next(&self->allowed_cpus, 0); id >= 0; id = mask_next(&self->allowed_cpus, id + 1))
        self->cpus[self->cpu_count++] = probe_cpu(root, id, self->nodes[0].id);
    id_mask usable = usable_nodes(root, self);
    for (node_info *node = self->nodes; node < self->nodes + self->node_count; node++)
        if (!mask_has(&usable, node->id))
            node->memory_node = nearest_node(node->id, &usable);
    return RANKRUN_OK;
}

/* /proc/driver/nvidia would not do: it shows in containers that were given no GPU. The second file is WSL's. */
static bool has_nvidia_driver(const char *root)
{
    return access(kernel_path_format("%s/dev/nvidiactl", root).text, F_OK) == 0 ||
           access(kernel_path_format("%s/usr/lib/wsl/lib/libcuda.so.1", root).text, F_OK) == 0;
}

static bool expects_gpus(const char *root)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && (visible[0] == '\0' || visible[0] == '-'))
        return false;
    const char *runtime = getenv("RANKRUN_CUDART");
    return (runtime && *runtime) || has_nvidia_driver(root);
}

static void probe_gpus(const char *root, uint64_t measured_gpus, machine *self)
{
    if (cuda_list_gpus(measured_gpus, &self->gpus) != RANKRUN_OK) {
        self->is_cuda_broken = !self->gpus.is_known_empty && expects_gpus(root);
        snprintf(self->no_gpu_reason.text, sizeof self->no_gpu_reason.text, "%s", rankrun_last_error());
    }
    for (int i = 0; i < self->gpus.count; i++) {
        kernel_path folder = kernel_path_format("%s/sys/bus/pci/devices/%s", root, self->gpus.gpus[i].pci_address);
        uint64_t node;
        self->gpu_nodes[i] = kernel_file_number(folder.text, "numa_node", "", &node) ? (int)node : -1;
    }
    self->amd_gpus = other_gpus_count_amd(root, environ);
    self->intel_gpus = other_gpus_count_intel(root, environ);
}

rankrun_status machine_probe_under(const char *root, const id_mask *allowed_cpus, unsigned parts,
                                   uint64_t measured_gpus, machine *result)
{
    *result = (machine){.allowed_cpus = *allowed_cpus};
    if (parts & MACHINE_QUOTA)
        result->quota_cpus = limits_quota_cpus(root);
    if (parts & MACHINE_MEMORY)
        limits_probe_memory(root, result);
    if (parts & MACHINE_GPUS) {
        getrlimit(RLIMIT_NOFILE, &result->descriptors);
        probe_gpus(root, measured_gpus, result);
    }
    return parts & MACHINE_TOPOLOGY ? probe_topology(root, result) : RANKRUN_OK;
}

rankrun_status machine_probe(unsigned parts, uint64_t measured_gpus, machine *result)
{
    /* The kernel refuses a buffer with fewer bits than it has possible CPUs, which is at most 8,192. */
    id_mask allowed[8192 / MASK_BITS] = {0};
    if (sched_getaffinity(0, sizeof allowed, (cpu_set_t *)allowed) < 0) {
        *result = (machine){0};
        return error_system("cannot find out which CPUs rankrun may use");
    }
    return machine_probe_under("", &allowed[0], parts, measured_gpus, result);
}

void machine_free(machine *self)
{
    free(self->cpus);
    free(self->nodes);
    *self = (machine){0};
}

int64_t machine_count_oom_kills(void)
{
    return limits_count_oom_kills("");
}
