/* Chooses the NUMA node of the memory that a thread allocates.
 *
 * It makes the system call itself: forked ranks need it, and librankrun must not depend on libnuma. */
#include "memory/numa_policy.h"

#include <errno.h>
#include <limits.h>
#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    MAX_NODES = 1024, /* the most that a kernel can be built for */
    WORD_BITS = sizeof(unsigned long) * CHAR_BIT
};

int numa_policy_prefer(int node)
{
    if (node < 0)
        return 0;
    if (node >= MAX_NODES)
        return EINVAL;
    unsigned long nodes[MAX_NODES / WORD_BITS] = {0};
    nodes[node / WORD_BITS] = 1UL << node % WORD_BITS;
    /* The kernel reads one bit fewer than it is told. ENOSYS means that it has no NUMA, and so only one node. */
    return syscall(SYS_set_mempolicy, MPOL_PREFERRED, nodes, MAX_NODES + 1) == 0 || errno == ENOSYS ? 0 : errno;
}
