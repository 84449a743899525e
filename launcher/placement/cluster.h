/* This node's place in the job, from the settings and from the engine. The engine is the program that started one
 * rankrun on each node: Slurm, mpirun or an outer torchrun. */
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
    const char *name;
    const char *value; /* NULL removes the variable */
} env_edit;

/* The rendezvous that torchrun must hold, where nothing else can place the nodes or restart them together. */
typedef struct {
    const char *backend; /* NULL if none is needed */
    phrase endpoint;     /* HOST or HOST:PORT */
    bool keeps_place;    /* it only coordinates restarts: the nodes' ranks and the master are known */
} cluster_rendezvous;

/* What one round of that rendezvous gives this node. */
typedef struct {
    int node_count;
    int node_rank;
    int restart_count;
    int master_port;
    char master_addr[256];
} cluster_round;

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
    const char *warning;         /* for the user, or NULL */

    /* Until a rendezvous has been held, the fields above are provisional, and assume the fewest nodes allowed. */
    cluster_rendezvous rendezvous;
    int max_node_count;

    /* For every rank, and for a template. Apply them in order, before the rank's own variables. */
    env_edit *edits;
    size_t edit_count;

    /* For local rank 0 alone, on top of those. They only add variables. */
    env_edit *leader_edits;
    size_t leader_edit_count;

    arena arena; /* owns the edits and their names */
} cluster;

/* What is wrong is added to `found`, and gives RANKRUN_E_INVALID; `result` can then still be used for
 * planning. Call cluster_free() in every case. */
rankrun_status cluster_read(const config *settings, char *const *envp, cluster *result, faults *found);
void cluster_free(cluster *self);

/* Applies the result of a rendezvous, and clears `rendezvous`. */
void cluster_join(cluster *self, const cluster_round *round);

/* node 1 of 2, placed by Slurm; master "gpu01" port 29500 */
phrase cluster_text(const cluster *self);
