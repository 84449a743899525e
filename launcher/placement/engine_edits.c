/* Hides the outer engine's variables from the ranks.
 *
 * They describe rankrun's place among the engine's tasks. A framework in a rank would take them for the rank's own,
 * and every rank would join MPI as the same task. Local rank 0 keeps them under another name, for the collectives. */
#include <string.h>

#include "config/environment.h"
#include "launcher_api/base.h"
#include "placement/engine.h"

#define OUTER_PREFIX "RANKRUN_OUTER_"
#define MPI_VARIABLE "RANKRUN_MPI"

/* Slurm's variables about the task. Those about the job and the node, such as SLURM_JOB_ID, hold for a rank too. */
static const char *const slurm_task_prefixes[] = {
    "SLURM_PROCID=",         "SLURM_LOCALID=",         "SLURM_GTIDS=",
    "SLURM_TASK_PID=",       "SLURM_NTASKS=",          "SLURM_NPROCS=",
    "SLURM_TASKS_PER_NODE=", "SLURM_NTASKS_PER_NODE=", "SLURM_STEP_TASKS_PER_NODE=",
    "SLURM_STEP_NUM_TASKS=",
};

static const char *const mpi_prefixes[] = {
    "OMPI_", "PMI_", "PMIX_", "MPI_LOCALNRANKS=", "MPI_LOCALRANKID=", "MV2_COMM_WORLD_",
};

static const char *const earlier_edit_prefixes[] = {OUTER_PREFIX, MPI_VARIABLE "="};

static bool starts_with_any(const char *entry, const char *const *prefixes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (strncmp(entry, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}

/* Returns false if memory runs out. */
static bool hide_variable(cluster *place, const char *entry, bool in_mpi_task)
{
    const char *equals = strchr(entry, '=');
    bool is_earlier_edit = starts_with_any(entry, earlier_edit_prefixes, COUNT_OF(earlier_edit_prefixes));
    bool is_about_task = starts_with_any(entry, slurm_task_prefixes, COUNT_OF(slurm_task_prefixes)) ||
                         (in_mpi_task && starts_with_any(entry, mpi_prefixes, COUNT_OF(mpi_prefixes)));
    if (!equals || (!is_earlier_edit && !is_about_task))
        return true;
    const char *name = arena_copy(&place->arena, entry, (size_t)(equals - entry));
    const char *outer_name = name ? arena_format(&place->arena, OUTER_PREFIX "%s", name) : NULL;
    if (!outer_name)
        return false;
    place->edits[place->edit_count++] = (env_edit){name, NULL};
    if (is_about_task)
        place->leader_edits[place->leader_edit_count++] = (env_edit){outer_name, equals + 1};
    return true;
}

rankrun_status engine_plan_edits(char *const *envp, cluster *place)
{
    size_t capacity = 2;
    for (char *const *entry = envp; *entry; entry++)
        capacity++;
    place->edits = arena_allocate(&place->arena, capacity * sizeof *place->edits);
    place->leader_edits = arena_allocate(&place->arena, capacity * sizeof *place->leader_edits);
    if (!place->edits || !place->leader_edits)
        return error_no_memory();

    /* Outside an MPI launcher's task, OMPI_MCA_btl and the like are the user's own settings. */
    bool in_mpi_task = environment_get(envp, "OMPI_COMM_WORLD_RANK") || environment_get(envp, "PMI_RANK") ||
                       environment_get(envp, "PMIX_RANK");
    for (char *const *entry = envp; *entry; entry++)
        if (!hide_variable(place, *entry, in_mpi_task))
            return error_no_memory();

    const char *name = engine_name(place->engine);
    place->edits[place->edit_count++] = (env_edit){ENGINE_VARIABLE, name};
    if (place->node_count > 1 && (place->engine == ENGINE_OPENMPI || place->engine == ENGINE_MPICH))
        place->edits[place->edit_count++] = (env_edit){MPI_VARIABLE, name};
    return RANKRUN_OK;
}
