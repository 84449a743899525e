/* This node's place in the job, from the settings and from the engine that started rankrun. Pure. */
#pragma once

#include "config/config.h"

typedef enum {
    ENGINE_NONE, /* one node, or nodes placed by flags or PET_* variables */
    ENGINE_SLURM,
    ENGINE_OPENMPI,
    ENGINE_MPICH,
    ENGINE_TORCHRUN
} cluster_engine;

/* One change to the environment that the ranks inherit. */
typedef struct {
    char *name;
    const char *value; /* NULL removes the variable */
} env_edit;

/* Its texts may point into the config and the environment that it was read from. */
typedef struct {
    cluster_engine engine;
    int node_count;
    int node_rank;
    char master_addr[256];
    int master_port;             /* 0: pick a free one for each attempt */
    char run_id[256];            /* empty: make a fresh one */
    const char *use_agent_store; /* TORCHELASTIC_USE_AGENT_STORE */
    int first_restart_count;     /* TORCHELASTIC_RESTART_COUNT of the first attempt: 0, or an outer torchrun's */
    int max_restarts;            /* TORCHELASTIC_MAX_RESTARTS: the config's, or an outer torchrun's */

    /* For every rank, and for a template. Apply them in order, before the rank's own variables. */
    env_edit *edits;
    size_t edit_count;

    /* For local rank 0 alone, on top of those. They only add variables. */
    env_edit *leader_edits;
    size_t leader_edit_count;
} cluster;

/* What is wrong is added to `found`, and gives RANKRUN_E_INVALID; `result` is then still a place that can be planned
 * for. Call cluster_free() in every case. */
rankrun_status cluster_read(const config *settings, char *const *envp, cluster *result, faults *found);
void cluster_free(cluster *self);

/* node 1 of 2, placed by Slurm; master "gpu01" port 29500 */
phrase cluster_text(const cluster *self);
