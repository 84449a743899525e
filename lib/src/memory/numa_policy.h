/* Chooses the NUMA node of the memory that a thread allocates. */
#pragma once

/* Sets MPOL_PREFERRED for the calling thread and what it starts. When the node is full, memory then comes from another,
 * where MPOL_BIND would get the process killed. A negative node changes nothing. Returns 0, or the errno of a refusal.
 * Safe after vfork(). */
int numa_policy_prefer(int node);
