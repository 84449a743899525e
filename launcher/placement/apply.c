/* Applies bindings: to a process, and to the pages of a new segment. */
#include <numaif.h>
#include <sched.h>
#include <string.h>

#include "launcher_api/tensors.h"
#include "placement/binding.h"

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
    refusal.memory_errno = numa_policy_prefer(self->node);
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

/* MADV_COLLAPSE builds a huge page on the node of its first small page, and MPOL_INTERLEAVE, which goes by page index,
 * would put all those first pages on one node. So they are touched beforehand, on each node in turn. */
binding_refusal binding_interleave(void *base, uint64_t size_bytes, const id_mask *nodes)
{
    binding_refusal refusal = {0};
    uint64_t node_count = (uint64_t)mask_count(nodes);
    int node = -1;
    for (uint64_t turn = 0; node_count > 1 && turn < node_count; turn++) {
        node = mask_next(nodes, node + 1);
        refusal.memory_errno = numa_policy_prefer(node);
        if (refusal.memory_errno != 0)
            return refusal;
        for (uint64_t at = turn * HUGE_PAGE_BYTES; at < size_bytes; at += node_count * HUGE_PAGE_BYTES)
            ((volatile char *)base)[at] = 0;
    }
    if (node_count > 0 && set_mempolicy(MPOL_INTERLEAVE, nodes->words, MASK_BITS + 1) < 0 && errno != ENOSYS)
        refusal.memory_errno = errno;
    return refusal;
}
