/* What this process's cgroups, v1 or v2, let it use. /proc and /sys are looked for under the folder `root`. */
#pragma once

#include "placement/machine.h"

/* The tightest CPU quota, rounded up to whole CPUs; 0 for none. */
int limits_quota_cpus(const char *root);

/* Sets memory_limit_bytes and memory_limit_source. */
void limits_probe_memory(const char *root, machine *result);

/* As machine_count_oom_kills(). */
int64_t limits_count_oom_kills(const char *root);
