/* Applies bindings: to a process, and to the pages of a new segment. */
#include <numaif.h>
#include <sched.h>
#include <string.h>

#include "memory/host.h"
#include "placement/binding.h"

/* Returns errno, or 0. A kernel without NUMA has one node, so there the memory is already where it should be. */
static int set_policy(int mode, const id_mask *nodes)
{
    /* The kernel reads one bit fewer than it is told. */
    return set_mempolicy(mode, nodes->words, MASK_BITS + 1) == 0 || errno == ENOSYS ? 0 : errno;
}

/* Preferred, not bound: a full node then spills over, where a bound rank would be killed. */
static int prefer_node(int node)
{
    id_mask nodes = {0};
    mask_add(&nodes, node);
    return set_policy(MPOL_PREFERRED, &nodes);
}

binding_refusal binding_apply_cpus(const binding *self, pid_t pid)
{
    binding_refusal refusal = {0};
    if (mask_count(&self->cpus) > 0 && sched_setaffinity(pid, sizeof self->cpus, (const cpu_set_t *)&self->cpus) < 0)
        refusal.cpus_errno = errno;
    return refusal;
}

binding_refusal binding_apply(const binding *self)
{
    binding_refusal refusal = binding_apply_cpus(self, 0);
    if (self->node >= 0)
        refusal.memory_errno = prefer_node(self->node);
    return refusal;
}

phrase binding_refusal_text(binding_refusal refusal)
{
    phrase warning = {""};
    if (refusal.cpus_errno != 0)
        snprintf(warning.text, sizeof warning.text,
                 "cannot bind ranks to their CPUs (%s), so they run on any; check the job's cpuset",
                 strerror(refusal.cpus_errno));
    else if (refusal.memory_errno != 0)
        snprintf(
            warning.text, sizeof warning.text,
            "cannot choose the NUMA node of memory (%s), so the kernel does; a container needs CAP_SYS_NICE for it",
            strerror(refusal.memory_errno));
    return warning;
}

/* MPOL_INTERLEAVE alone is not enough. It goes by the page's index, so the first small page of every huge page would
 * be on the same node, and MADV_COLLAPSE builds the huge page where that one is. So those are placed here. */
binding_refusal binding_interleave(void *base, uint64_t size_bytes, const id_mask *nodes)
{
    binding_refusal refusal = {0};
    uint64_t node_count = (uint64_t)mask_count(nodes);
    int node = -1;
    for (uint64_t turn = 0; node_count > 1 && turn < node_count; turn++) {
        node = mask_next(nodes, node + 1);
        refusal.memory_errno = prefer_node(node);
        if (refusal.memory_errno != 0)
            return refusal;
        for (uint64_t at = turn * HUGE_PAGE_BYTES; at < size_bytes; at += node_count * HUGE_PAGE_BYTES)
            ((volatile char *)base)[at] = 0;
    }
    if (node_count > 0)
        refusal.memory_errno = set_policy(MPOL_INTERLEAVE, nodes);
    return refusal;
}
