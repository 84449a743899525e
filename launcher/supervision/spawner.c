/* Executes the job's command, as a rank or as a template. */
#include "supervision/spawner.h"

#include <fcntl.h>

#include "launcher_api/base.h"
#include "placement/engine.h"
#include "process/child.h"
#include "process/installation.h"
#include "process/procfs.h"
#include "process/unstartable.h"

rankrun_status spawner_open(spawner *self)
{
    self->null_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (self->null_fd < 0)
        return error_system("cannot open /dev/null");
    self->link_fd = fcntl(self->null_fd, F_DUPFD_CLOEXEC, LOWEST_INHERITED_FD);
    if (self->link_fd < 0)
        self->link_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    return self->link_fd >= 0 ? RANKRUN_OK : error_system("cannot open /dev/null");
}

child_inputs spawner_new_inputs(const spawner *self, bool wants_stdin)
{
    int stdin_fd = wants_stdin && self->may_read_stdin ? STDIN_FILENO : self->null_fd;
    return (child_inputs){.socket_fd = -1, .streams = {stdin_fd, -1, -1}};
}

rankrun_status spawner_rank_inputs(const spawner *self, int local_rank, child_inputs *inputs)
{
    const plan *planned = self->command->plan;
    attempt *current = self->attempt;
    *inputs = spawner_new_inputs(self, planned->settings->stdin_rank.value == planned->first_rank + local_rank);
    rankrun_status status = server_connect(self->server, local_rank, &inputs->socket_fd);
    if (status == RANKRUN_OK)
        status = output_connect(self->output, local_rank, &inputs->streams[STDOUT_FILENO]);
    if (status != RANKRUN_OK)
        return status;
    if (self->command->is_python)
        attempt_offer_error_file(current, local_rank, &inputs->env);
    if (planned->place->node_count > 1) /* where a statically linked program finds the MPI plug-ins */
        env_list_set(&inputs->env, "RANKRUN_LAUNCHER_DIR", installation_folder());
    env_list_set(&inputs->env, RUN_ID_VARIABLE, current->run_id);
    return launch_rank_env(self->command, local_rank,
                           &(launch_attempt){current->number, current->master_port, current->run_id}, &inputs->env);
}

void child_inputs_close(child_inputs *self)
{
    fd_close(&self->socket_fd);
    fd_close(&self->streams[STDOUT_FILENO]);
    fd_close(&self->streams[STDERR_FILENO]);
    env_list_free(&self->env);
}

/* lib/python/_rankrun_startup/debugger.py opens it for a rank that starts a debugger. */
static void offer_terminal(const spawner *self, env_list *env)
{
    if (self->may_read_stdin && self->command->plan->settings->stdin_rank.value != CONFIG_NONE && isatty(STDIN_FILENO))
        env_list_set(env, "RANKRUN_TERMINAL", procfs_descriptor_path(getpid(), STDIN_FILENO).text);
}

/* Returns as spawner_run() does. */
static int spawn(const spawner *self, const launcher_link *link, child_inputs *inputs, pid_t *pid)
{
    const launch *command = self->command;
    scoped_free char **envp = NULL;
    scoped_free char **own_argv = NULL;
    bool has_own_argv = link->role == ROLE_RANK && command->argv_differs;
    offer_terminal(self, &inputs->env);
    env_list_set(&inputs->env, LINK_VARIABLE, link_format(link).text);
    if (env_list_settle(&inputs->env) != RANKRUN_OK ||
        env_list_merge(&command->common_env, &inputs->env, &envp) != RANKRUN_OK ||
        (has_own_argv && launch_rank_argv(command, link->local_rank, &own_argv) != RANKRUN_OK))
        return EXIT_LAUNCHER_FAILED;
    child_program program = {
        .argv = has_own_argv ? own_argv : (char *const *)command->argv,
        .envp = envp,
        .streams = {inputs->streams[0], inputs->streams[1], inputs->streams[2]},
        .kept_fds = {link->socket_fd, link->control_block_fd},
        .binding = link->role == ROLE_RANK ? plan_binding_of(command->plan, link->local_rank) : NULL,
        .caller = self->caller,
    };
    child_start started;
    if (child_spawn(&program, &started) != RANKRUN_OK)
        return started.exec_errno ? unstartable_explain(command->argv[0], envp, started.exec_errno)
                                  : EXIT_LAUNCHER_FAILED;
    child_warn_of_binding(started.refusal);
    *pid = started.pid;
    return 0;
}

int spawner_run(const spawner *self, link_role role, int local_rank, child_inputs *inputs, pid_t *pid)
{
    if (dup3(inputs->socket_fd, self->link_fd, O_CLOEXEC) < 0) {
        error_format_errno("cannot pass a socket on");
        return EXIT_LAUNCHER_FAILED;
    }
    launcher_link link = {role, local_rank, self->link_fd, role == ROLE_RANK ? self->attempt->shared_fd : -1};
    int exit_status = spawn(self, &link, inputs, pid);
    dup3(self->null_fd, self->link_fd, O_CLOEXEC);
    return exit_status;
}
