/* Looks up CPUs, cores and nodes in a probed machine. */
#include "placement/topology.h"

const node_info *topology_find_node(const machine *host, int id)
{
    for (size_t i = 0; i < host->node_count; i++)
        if (host->nodes[i].id == id)
            return &host->nodes[i];
    return NULL;
}

id_mask topology_node_cpus(const machine *host, int node)
{
    id_mask cpus = {0};
    for (size_t i = 0; i < host->cpu_count; i++)
        if (host->cpus[i].node == node)
            mask_add(&cpus, host->cpus[i].id);
    return cpus;
}

id_mask topology_cores_of(const machine *host, const id_mask *cpus)
{
    id_mask cores = {0};
    for (size_t i = 0; i < host->cpu_count; i++)
        if (mask_has(cpus, host->cpus[i].id))
            mask_add(&cores, host->cpus[i].core);
    return cores;
}

id_mask topology_cpus_of(const machine *host, const id_mask *cores)
{
    id_mask cpus = {0};
    for (size_t i = 0; i < host->cpu_count; i++)
        if (mask_has(cores, host->cpus[i].core))
            mask_add(&cpus, host->cpus[i].id);
    return cpus;
}

int topology_common_node(const machine *host, const id_mask *cpus)
{
    int node = -1;
    for (size_t i = 0; i < host->cpu_count; i++) {
        if (!mask_has(cpus, host->cpus[i].id))
            continue;
        if (node >= 0 && host->cpus[i].node != node)
            return -1;
        node = host->cpus[i].node;
    }
    return node;
}
