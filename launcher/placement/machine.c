/* Finds out what this machine has. Whatever sysfs does not show is taken to be one node of one-thread cores. */
#include "placement/machine.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/size.h"
#include "placement/kernel_file.h"
#include "placement/limits.h"

static kernel_path node_folder(const char *root, int id)
{
    return kernel_path_format("%s/sys/devices/system/node/node%d", root, id);
}

static cpu_info probe_cpu(const char *root, int id)
{
    kernel_path folder = kernel_path_format("%s/sys/devices/system/cpu/cpu%d/topology", root, id);
    id_mask siblings = {0};
    uint64_t package = 0;
    kernel_file_mask(folder.text, "thread_siblings_list", "", &siblings);
    kernel_file_number(folder.text, "physical_package_id", "", &package);
    mask_add(&siblings, id);
    return (cpu_info){.id = id, .core = mask_next(&siblings, 0), .package = (int)package};
}

/* A node's distances are listed in the order of the nodes that are online. */
static int nearest_usable_node(const char *root, const machine *self, int from, const id_mask *usable)
{
    char distances[4096] = "";
    kernel_file_text(node_folder(root, from).text, "distance", "", distances, sizeof distances);
    char *next = distances;
    int nearest = from;
    long least = LONG_MAX;
    for (size_t i = 0; i < self->node_count; i++) {
        long distance = strtol(next, &next, 10);
        if (mask_has(usable, self->nodes[i].id) && distance < least) {
            nearest = self->nodes[i].id;
            least = distance;
        }
    }
    return nearest;
}

static void probe_node(const char *root, int id, machine *self)
{
    kernel_path folder = node_folder(root, id);
    uint64_t memory_kib = 0;
    if (!kernel_file_number(folder.text, "meminfo", "MemTotal:", &memory_kib))
        kernel_file_number(root, "proc/meminfo", "MemTotal:", &memory_kib);
    self->nodes[self->node_count++] = (node_info){.id = id, .memory_bytes = memory_kib * KIB, .memory_node = id};

    id_mask cpus = {0};
    kernel_file_mask(folder.text, "cpulist", "", &cpus);
    for (size_t i = 0; i < self->cpu_count; i++)
        if (self->node_count == 1 || mask_has(&cpus, self->cpus[i].id))
            self->cpus[i].node = id;
}

/* The nodes that "numactl --membind" or "srun --mem-bind" left. A line is "ADDRESS bind[=FLAGS]:NODES ...". */
static bool read_bound_nodes(const char *root, id_mask *nodes)
{
    char policy[256];
    if (!kernel_file_text(root, "proc/self/numa_maps", " ", policy, sizeof policy))
        return false;
    policy[strcspn(policy, " ")] = '\0';
    const char *list = strchr(policy, ':');
    return list && strncmp(policy, "bind", strlen("bind")) == 0 && mask_parse(list + 1, nodes);
}

static void find_memory_nodes(const char *root, machine *self)
{
    id_mask allowed = {0}, usable = {0};
    /* The kernel keeps a policy's nodes inside the cpuset's. */
    bool is_confined =
        read_bound_nodes(root, &allowed) || kernel_file_mask(root, "proc/self/status", "Mems_allowed_list:", &allowed);
    for (size_t i = 0; i < self->node_count; i++)
        if (self->nodes[i].memory_bytes > 0 && (!is_confined || mask_has(&allowed, self->nodes[i].id)))
            mask_add(&usable, self->nodes[i].id);
    for (size_t i = 0; i < self->node_count; i++)
        if (!mask_has(&usable, self->nodes[i].id))
            self->nodes[i].memory_node = nearest_usable_node(root, self, self->nodes[i].id, &usable);
}

static rankrun_status probe_topology(const char *root, machine *self)
{
    id_mask online = {0};
    kernel_file_mask(root, "sys/devices/system/node/online", "", &online);
    if (mask_count(&online) == 0)
        mask_add(&online, 0);
    self->cpus = calloc((size_t)mask_count(&self->allowed_cpus), sizeof *self->cpus);
    self->nodes = calloc((size_t)mask_count(&online), sizeof *self->nodes);
    if (!self->cpus || !self->nodes)
        return error_no_memory();
    for (int id = mask_next(&self->allowed_cpus, 0); id >= 0; id = mask_next(&self->allowed_cpus, id + 1))
        self->cpus[self->cpu_count++] = probe_cpu(root, id);
    for (int id = mask_next(&online, 0); id >= 0; id = mask_next(&online, id + 1))
        probe_node(root, id, self);
    find_memory_nodes(root, self);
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
    if (parts & MACHINE_GPUS)
        probe_gpus(root, measured_gpus, result);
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
    self->cpus = NULL;
    self->nodes = NULL;
    self->cpu_count = self->node_count = 0;
}

int64_t machine_count_oom_kills(void)
{
    return limits_count_oom_kills("");
}
