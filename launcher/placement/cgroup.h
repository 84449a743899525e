/* Finds this process's cgroup for a controller, and walks up from it. */
#pragma once

#include "placement/kernel_file.h"

typedef struct {
    kernel_path folder;
    kernel_path name;   /* as /proc/self/cgroup spells it */
    size_t mount_bytes; /* of `folder`, the part that is the mount point */
    bool is_v2;
} cgroup;

/* `controller` is "cpu" or "memory". False if no mounted hierarchy shows the process's cgroup. */
bool cgroup_find(const char *root, const char *controller, cgroup *result);

/* Moves to the parent. False at the top of what is mounted. */
bool cgroup_climb(cgroup *self);
