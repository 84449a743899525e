/* Plans a job for a machine and a model that exist only as data. */
#pragma once

#include "layout/layout.h"
#include "support/harness.h"

typedef struct {
    machine host; /* four cores on two NUMA nodes, and no GPU; change it before planning */
    checkpoint model;
    bool has_model;
    char **envp;

    config settings;
    cluster place;
    plan plan;
    layout layout;
    faults found;
} plan_rig;

/* `tensors` is NULL for no model, or words in strcmp() order: "a:1024" has 1,024 bytes, and "b=a" is tied to a. */
plan_rig *plan_rig_create(const char *tensors);

/* Gives it GPUs of 16 GiB that can all reach each other. */
void plan_rig_add_gpus(plan_rig *self, int count);

/* Plans `ini`, as the file job.ini, with `flags` split at spaces. A fault is an error. It may be called again. */
rankrun_status plan_rig_plan(plan_rig *self, const char *ini, const char *flags);

/* The faults of the last planning, one on each line. */
const char *plan_rig_faults(const plan_rig *self);

layout_grant plan_rig_grant(const plan_rig *self, int local_rank, const char *tensor);

void plan_rig_free(plan_rig *self);
