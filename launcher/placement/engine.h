/* Reads the variables of the engine that started rankrun: Slurm, mpirun or an outer torchrun. */
#pragma once

#include "placement/cluster.h"

/* Set for every rank. The second repeats TORCHELASTIC_RUN_ID, so that a nested rankrun can tell whether a rankrun
 * or a torchrun set that variable. Only a torchrun counts as its engine. */
#define ENGINE_VARIABLE "RANKRUN_ENGINE"
#define RUN_ID_VARIABLE "RANKRUN_RUN_ID"

typedef struct {
    cluster_engine engine;
    int task_count;       /* how many rankruns it started */
    int task_rank;        /* which of them this is */
    int host_count;       /* on how many hosts; 0 if it does not say */
    char first_host[256]; /* the address of task 0; empty if it does not say */
    char run_id[256];
    bool is_interactive; /* the task is a shell, at which someone typed this command */
} engine_view;

/* The innermost engine wins: torchrun may be started by mpirun, and mpirun by Slurm. With none, it is task 0 of 1. */
engine_view engine_read(char *const *envp, faults *found);

/* Reads a rendezvous's result from the variables that torchrun gives its one worker on this node. */
rankrun_status engine_read_round(char *const *envp, cluster_round *round);

/* For messages: "Slurm". For variables: "slurm". */
const char *engine_title(cluster_engine engine);
const char *engine_name(cluster_engine engine);

/* A variable as a number from `least` to `most`. Returns `otherwise` if it is unset or invalid; the latter is a fault.
 */
int engine_number(char *const *envp, const char *name, int least, int most, int otherwise, faults *found);

/* The first name of a Slurm host list, such as "gpu08" of "gpu[08-11,14],cpu1". False if the list is malformed. */
bool engine_first_host(const char *list, char *host, size_t capacity_bytes);

/* Fills in `edits` and `leader_edits`, once the cluster's other fields are set. */
rankrun_status engine_plan_edits(char *const *envp, cluster *place);
