/* Reads the variables that Slurm, Open MPI, MPICH and torchrun set for a task. */
#include "placement/engine.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "config/environment.h"
#include "launcher_api/base.h"

static const struct {
    const char *name;
    const char *title;
} engines[] = {
    [ENGINE_NONE] = {"none", "flags"},
    [ENGINE_SLURM] = {"slurm", "Slurm"},
    [ENGINE_OPENMPI] = {"openmpi", "Open MPI"},
    [ENGINE_MPICH] = {"mpich", "MPICH"},
    [ENGINE_TORCHRUN] = {"torchrun", "torchrun"},
};

const char *engine_title(cluster_engine engine)
{
    return engines[engine].title;
}

const char *engine_name(cluster_engine engine)
{
    return engines[engine].name;
}

int engine_number(char *const *envp, const char *name, int least, int most, int otherwise, faults *found)
{
    const char *text = environment_get(envp, name);
    if (!text)
        return otherwise;
    char *end;
    long number = strtol(text, &end, 10);
    if (isdigit((unsigned char)text[0]) && *end == '\0' && number >= least && number <= most)
        return (int)number;
    faults_add(found, (origin){ORIGIN_VARIABLE, 0, name},
               "%s is not a number from %d to %d; correct it, or use --standalone for a job of this node alone",
               text_quote(text).text, least, most);
    return otherwise;
}

bool engine_first_host(const char *list, char *host, size_t capacity_bytes)
{
    size_t length = 0;
    while (*list && *list != ',') {
        const char *part = list;
        size_t part_bytes = strcspn(list, "[],");
        list += part_bytes;
        if (*part == '[') { /* the first number inside, with its leading zeros */
            part_bytes = strspn(++part, "0123456789");
            list = part + strspn(part, "0123456789,-");
            if (*list++ != ']')
                return false;
        }
        if (part_bytes == 0 || length + part_bytes >= capacity_bytes)
            return false;
        memcpy(host + length, part, part_bytes);
        length += part_bytes;
    }
    host[length] = '\0';
    return length > 0;
}

static engine_view read_tasks(cluster_engine engine, char *const *envp, const char *count_name, const char *rank_name,
                              faults *found)
{
    engine_view view = {.engine = engine};
    view.task_count = engine_number(envp, count_name, 1, CONFIG_MAX_NODES, 0, found);
    if (view.task_count == 0)
        view.task_count = 1;
    else
        view.task_rank = engine_number(envp, rank_name, 0, view.task_count - 1, 0, found);
    return view;
}

/* Neither MPI launcher tells where its task 0 is, so that is known only if all tasks are here. */
static engine_view read_mpi(cluster_engine engine, char *const *envp, const char *count_name, const char *rank_name,
                            const char *local_count_name, faults *found)
{
    engine_view view = read_tasks(engine, envp, count_name, rank_name, found);
    if (engine_number(envp, local_count_name, 1, INT_MAX, 0, found) == view.task_count)
        snprintf(view.first_host, sizeof view.first_host, "127.0.0.1");
    return view;
}

static const char *first_set(char *const *envp, const char *name, const char *other_name)
{
    return environment_get(envp, name) ? name : other_name;
}

/* An sbatch script has SLURM_PROCID and SLURM_NTASKS, but no step. salloc's shell may have one with a reserved id. */
static bool is_slurm_step(char *const *envp)
{
    const unsigned long first_reserved_step = 0xfffffff0;
    const char *step = environment_get(envp, first_set(envp, "SLURM_STEP_ID", "SLURM_STEPID"));
    if (!environment_get(envp, "SLURM_PROCID"))
        return false;
    if (!step)
        return environment_get(envp, "SLURM_STEP_NODELIST") != NULL;
    return isdigit((unsigned char)step[0]) && strtoul(step, NULL, 10) < first_reserved_step;
}

/* Only an interactive shell puts its commands into process groups of their own. */
static bool is_under_job_control(void)
{
    scoped_fd terminal = open("/dev/tty", O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return terminal >= 0 && getpgrp() != getsid(0);
}

static bool variable_is(char *const *envp, const char *name, const char *wanted)
{
    const char *value = environment_get(envp, name);
    return value && strcmp(value, wanted) == 0;
}

/* Whether rankrun was started from the shell of "srun --pty bash". SLURM_PTY_PORT is not enough: "srun --pty rankrun"
 * has it too, and steps and jobs that are started from that shell inherit it. Job control tells those apart. A command
 * that was detached from the terminal has none either, so it is recognised by being in step 0 of a job that Slurm
 * named after a shell. */
static bool is_slurm_shell(char *const *envp)
{
    if (!environment_get(envp, "SLURM_PTY_PORT") || !variable_is(envp, "SLURM_PROCID", "0"))
        return false;
    bool is_shells_job = variable_is(envp, "SLURM_JOB_NAME", "bash") || variable_is(envp, "SLURM_JOB_NAME", "zsh");
    return is_under_job_control() ||
           (is_shells_job && variable_is(envp, "SLURM_STEP_ID", "0") && !isatty(STDIN_FILENO));
}

static engine_view read_slurm(char *const *envp, faults *found)
{
    engine_view view =
        read_tasks(ENGINE_SLURM, envp, first_set(envp, "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"), "SLURM_PROCID", found);
    view.host_count =
        engine_number(envp, first_set(envp, "SLURM_STEP_NUM_NODES", "SLURM_NNODES"), 1, INT_MAX, 0, found);

    const char *list = environment_get(envp, first_set(envp, "SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST"));
    if (!list || !engine_first_host(list, view.first_host, sizeof view.first_host))
        view.first_host[0] = '\0';

    const char *job = environment_get(envp, "SLURM_JOB_ID");
    const char *step = environment_get(envp, "SLURM_STEP_ID");
    if (job && step)
        snprintf(view.run_id, sizeof view.run_id, "slurm-%s.%s", job, step);
    view.is_interactive = is_slurm_shell(envp);
    return view;
}

static engine_view read_torchrun(char *const *envp, faults *found)
{
    engine_view view = read_tasks(ENGINE_TORCHRUN, envp, "WORLD_SIZE", "RANK", found);
    snprintf(view.run_id, sizeof view.run_id, "%s", environment_get(envp, "TORCHELASTIC_RUN_ID"));
    return view;
}

rankrun_status engine_read_round(char *const *envp, cluster_round *round)
{
    static faults found;
    engine_view view = read_tasks(ENGINE_TORCHRUN, envp, "WORLD_SIZE", "RANK", &found);
    const char *address = environment_get(envp, "MASTER_ADDR");
    *round = (cluster_round){
        .node_count = view.task_count,
        .node_rank = view.task_rank,
        .restart_count = engine_number(envp, "TORCHELASTIC_RESTART_COUNT", 0, INT_MAX, 0, &found),
        .master_port = engine_number(envp, "MASTER_PORT", 1, UINT16_MAX, 0, &found),
    };
    if (found.count > 0 || !address || round->master_port == 0)
        return error_set(RANKRUN_E_INVALID, "torchrun's variables are missing or wrong");
    snprintf(round->master_addr, sizeof round->master_addr, "%s", address);
    return RANKRUN_OK;
}

static bool has_both(char *const *envp, const char *name, const char *other_name)
{
    return environment_get(envp, name) && environment_get(envp, other_name);
}

/* rankrun gives its ranks torchrun's variables too. RUN_ID_VARIABLE tells those from a real torchrun's. */
static bool is_torchrun_worker(char *const *envp)
{
    const char *run_id = environment_get(envp, "TORCHELASTIC_RUN_ID"), *ours = environment_get(envp, RUN_ID_VARIABLE);
    return run_id && environment_get(envp, "RANK") && !(ours && strcmp(ours, run_id) == 0);
}

engine_view engine_read(char *const *envp, faults *found)
{
    if (is_torchrun_worker(envp))
        return read_torchrun(envp, found);
    if (has_both(envp, "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"))
        return read_mpi(ENGINE_OPENMPI, envp, "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK",
                        "OMPI_COMM_WORLD_LOCAL_SIZE", found);
    /* srun --mpi=pmi2 sets PMI_RANK too, but only MPICH's launcher sets MPI_LOCALNRANKS. */
    if (has_both(envp, "PMI_SIZE", "PMI_RANK") && (environment_get(envp, "MPI_LOCALNRANKS") || !is_slurm_step(envp)))
        return read_mpi(ENGINE_MPICH, envp, "PMI_SIZE", "PMI_RANK", "MPI_LOCALNRANKS", found);
    if (is_slurm_step(envp))
        return read_slurm(envp, found);
    return (engine_view){.engine = ENGINE_NONE, .task_count = 1};
}
