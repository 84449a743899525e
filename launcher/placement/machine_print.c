/* Prints a probed machine, for --doctor. */
#include "placement/topology.h"

static const char *plural(int count)
{
    return count == 1 ? "" : "s";
}

static void print_cpus(const machine *self, FILE *to)
{
    id_mask cores = topology_cores_of(self, &self->allowed_cpus), packages = {0};
    for (size_t i = 0; i < self->cpu_count; i++)
        mask_add(&packages, self->cpus[i].package);
    int core_count = mask_count(&cores), package_count = mask_count(&packages);
    fprintf(to, "CPUs allowed: %s (%d core%s on %d socket%s)\n", mask_text(&self->allowed_cpus).text, core_count,
            plural(core_count), package_count, plural(package_count));
    if (self->quota_cpus > 0)
        fprintf(to, "CPU quota: %d CPU%s\n", self->quota_cpus, plural(self->quota_cpus));
    else
        fprintf(to, "CPU quota: none\n");
}

static void print_node(const machine *self, const node_info *node, FILE *to)
{
    id_mask cpus = topology_node_cpus(self, node->id);
    fprintf(to, "NUMA node %d: %s%s; %s", node->id, mask_count(&cpus) > 0 ? "CPUs " : "no allowed CPUs",
            mask_text(&cpus).text, node->memory_bytes > 0 ? text_bytes(node->memory_bytes).text : "no memory");
    if (node->memory_node != node->id)
        fprintf(to, "%s; uses node %d", node->memory_bytes > 0 ? ", not allowed" : "", node->memory_node);
    for (int gpu = 0; gpu < self->gpus.count; gpu++)
        if (self->gpu_nodes[gpu] == node->id)
            fprintf(to, "; cuda:%d", gpu);
    fputc('\n', to);
}

static void print_other_gpus(const char *vendor, gpu_tally count, FILE *to)
{
    if (count.discrete + count.integrated > 0)
        fprintf(to, "%s GPUs: %d, and %d integrated\n", vendor, count.discrete, count.integrated);
}

void machine_print(const machine *self, FILE *to)
{
    print_cpus(self, to);
    print_other_gpus("AMD", self->amd_gpus, to);
    print_other_gpus("Intel", self->intel_gpus, to);
    for (size_t i = 0; i < self->node_count; i++)
        print_node(self, &self->nodes[i], to);
    if (self->memory_limit_bytes > 0)
        fprintf(to, "memory limit: %s (%s)\n", text_bytes(self->memory_limit_bytes).text,
                self->memory_limit_source.text);
    else
        fprintf(to, "memory limit: unknown\n");
}
