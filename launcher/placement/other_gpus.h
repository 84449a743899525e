/* Counts the AMD and Intel GPUs that a rank would see, from sysfs. They decide only the number of ranks. */
#pragma once

/* A laptop's graphics are no reason to start one rank in place of many, so those are counted apart. */
typedef struct {
    int discrete;
    int integrated;
} gpu_tally;

/* /sys and /dev are looked for under the folder `root`. */
gpu_tally other_gpus_count_amd(const char *root, char *const *envp);
gpu_tally other_gpus_count_intel(const char *root, char *const *envp);
