/* What this process's cgroups, v1 or v2, let it use. /proc and /sys are looked for under the folder `root`. */
#pragma once

#include "placement/machine.h"

/* The tightest CPU quota, rounded up to whole CPUs; 0 for none. */
int limits_quota_cpus(const char *root);

/* A line of /proc/meminfo, such as "MemTotal:"; 0 if unknown. */
uint64_t limits_meminfo_bytes(const char *root, const char *key);

/* Sets memory_limit_bytes and memory_limit_source. */
void limits_probe_memory(const char *root, machine *result);

/* As machine_count_oom_kills(). */
int64_t limits_count_oom_kills(const char *root);

/* What can still be allocated without an out-of-memory kill, as far as can be told; UINT64_MAX - 1 if nothing is known.
 */
uint64_t limits_available_bytes(const char *root);
