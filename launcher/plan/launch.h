/* The command line and the environment that each rank starts with. Pure. */
#pragma once

#include "plan/env_list.h"
#include "plan/plan.h"

/* With -m, modules in the current folder would hide the standard library's from the fork server, as they do not from a
 * script. With -c that folder is "", which this removes. */
#define LAUNCH_CLEAN_PATH "import sys; sys.path[:] = filter(None, sys.path); "
#define LAUNCH_FORK_SERVER LAUNCH_CLEAN_PATH "import rankrun._forkserver as s; s.main()"

/* All zeros is an empty launch that launch_free() accepts. */
typedef struct {
    const plan *plan;
    bool is_python;
    const char **argv;     /* what to execute, for a rank or a template, with ${local_rank} still in it; ends in NULL */
    size_t first_argument; /* the index in `argv` at which the program's own arguments begin */
    bool argv_differs;     /* between ranks: it has a ${local_rank} */
    env_list common_env;   /* settled. A template starts with it; it has nothing that depends on the rank or attempt */
    bool threads_given;    /* OMP_NUM_THREADS is the user's */
} launch;

/* What is new in each attempt. */
typedef struct {
    int restart_count; /* this launcher's own, from 0; an outer torchrun's count is added to it */
    int master_port;
    const char *run_id;
} launch_attempt;

/* Whether the command runs under a Python interpreter, so that launch_prepare() needs one. */
bool launch_is_python(const config *settings);

/* The config must have a command. `python` and the plan must outlive the result; `envp` is copied. Call launch_free()
 * in every case. */
rankrun_status launch_prepare(const plan *job, const char *python, char *const *envp, launch *result);
void launch_free(launch *self);

/* `argv` with ${local_rank} replaced. It is one block, for free(). */
rankrun_status launch_rank_argv(const launch *self, int local_rank, char ***argv);

/* Adds to `env` what one rank of one attempt has over `common_env`, and settles it. It removes no variable. Start from
 * {0}, or from variables of the caller's own, and call env_list_free() in every case. */
rankrun_status launch_rank_env(const launch *self, int local_rank, const launch_attempt *attempt, env_list *env);

/* Adds a fault for each part of the command or of the variables that cannot be honoured. plan_make() calls it. */
void launch_check(const config *settings, faults *found);
