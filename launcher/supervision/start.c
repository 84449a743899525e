/* Starts the ranks: gives each its socket, streams and variables, and spawns it or has the template fork it. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/exit.h"
#include "base/scoped.h"
#include "io/say.h"
#include "placement/engine.h"
#include "process/installation.h"
#include "process/unstartable.h"
#include "supervision/state.h"

/* torch's @record writes a rank's exception to this path. It names a memfd, so that no file can be left behind. */
static void offer_error_file(rank_link *link, env_list *env)
{
    char path[64];
    fd_close(&link->error_file_fd);
    link->error_file_fd = memfd_create("rankrun-error-file", MFD_CLOEXEC);
    snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), link->error_file_fd);
    if (link->error_file_fd >= 0)
        env_list_set(env, "TORCHELASTIC_ERROR_FILE", path);
}

rankrun_status start_open_kit(supervisor *self, int local_rank, rank_kit *kit)
{
    bool reads_stdin =
        self->front->may_read_stdin && self->job->settings.stdin_rank.value == self->plan->first_rank + local_rank;
    *kit = (rank_kit){.control_fd = -1, .streams = {reads_stdin ? STDIN_FILENO : self->null_fd, -1, -1}};
    rankrun_status status = service_open(&self->links[local_rank], &kit->control_fd);
    if (status == RANKRUN_OK)
        status = output_connect(self->output, local_rank, &kit->streams[STDOUT_FILENO]);
    if (status != RANKRUN_OK)
        return status;
    if (self->job->launch.is_python)
        offer_error_file(&self->links[local_rank], &kit->env);
    if (self->job->place.node_count > 1) /* where a statically linked program finds the MPI plug-ins */
        env_list_set(&kit->env, "RANKRUN_LAUNCHER_DIR", installation_folder());
    env_list_set(&kit->env, RUN_ID_VARIABLE, self->run_id);
    launch_attempt attempt = {self->life.attempt, self->master_port, self->run_id};
    return launch_rank_env(&self->job->launch, local_rank, &attempt, &kit->env);
}

void start_close_kit(rank_kit *kit)
{
    fd_close(&kit->control_fd);
    fd_close(&kit->streams[STDOUT_FILENO]);
    fd_close(&kit->streams[STDERR_FILENO]);
    env_list_free(&kit->env);
}

void start_warn_of_binding(supervisor *self, binding_refusal refusal)
{
    if (self->has_warned_of_binding || (refusal.cpus_errno == 0 && refusal.memory_errno == 0))
        return;
    self->has_warned_of_binding = true;
    say(SAY_NOTICE, "%s", binding_refusal_text(refusal).text);
}

static rankrun_status spawn_linked(supervisor *self, const launcher_link *link, rank_kit *kit, child_start *started)
{
    const launch *command = &self->job->launch;
    child_program program = {
        .argv = (char *const *)command->argv,
        .streams = {kit->streams[0], kit->streams[1], kit->streams[2]},
        .kept_fds = {link->socket_fd, link->control_block_fd},
        .binding = link->role == ROLE_RANK ? plan_binding_of(self->plan, link->local_rank) : NULL,
        .caller = &self->front->caller,
    };
    char **own_argv = NULL;
    env_list_set(&kit->env, LINK_VARIABLE, link_format(link).text);
    rankrun_status status = env_list_settle(&kit->env);
    if (status == RANKRUN_OK)
        status = env_list_merge(&command->common_env, &kit->env, &program.envp);
    if (status == RANKRUN_OK && link->role == ROLE_RANK && command->argv_differs) {
        status = launch_rank_argv(command, link->local_rank, &own_argv);
        program.argv = own_argv;
    }
    if (status == RANKRUN_OK)
        status = child_spawn(&program, started);
    free(own_argv);
    free(program.envp);
    return status;
}

static int explain_exec(const supervisor *self, const rank_kit *kit, int exec_errno)
{
    const launch *command = &self->job->launch;
    const char *own_path = env_list_get(&kit->env, "PATH");
    return unstartable_explain(command->argv[0], own_path ? own_path : env_list_get(&command->common_env, "PATH"),
                               exec_errno);
}

bool start_program(supervisor *self, link_role role, int local_rank, rank_kit *kit, pid_t *pid)
{
    launcher_link link = {role, local_rank, self->link_fd, role == ROLE_RANK ? self->control_block_fd : -1};
    child_start started = {0};
    rankrun_status status = dup3(kit->control_fd, self->link_fd, O_CLOEXEC) >= 0
                                ? spawn_linked(self, &link, kit, &started)
                                : error_system("cannot pass a socket on");
    dup3(self->null_fd, self->link_fd, O_CLOEXEC);
    if (status != RANKRUN_OK) {
        attempt_break(self, started.exec_errno ? explain_exec(self, kit, started.exec_errno) : EXIT_LAUNCHER_FAILED);
        return false;
    }
    start_warn_of_binding(self, started.refusal);
    *pid = started.pid;
    return true;
}

void start_note_rank(supervisor *self, pid_t pid)
{
    int local_rank = self->started_count++;
    self->ranks[local_rank].pid = pid;
    self->ranks[local_rank].started_ns = clock_now_ns();
    supervisor_note(self, EVENT_RANK_STARTED);
    say(SAY_DETAIL, "rank %d has pid %d", self->plan->first_rank + local_rank, pid);
}

void start_finish(supervisor *self)
{
    self->is_starting = false;
    for (int i = 0; i < self->started_count; i++) {
        if (self->ranks[i].has_ended) {
            service_close(&self->links[i]);
        } else if (!service_listen(&self->links[i])) {
            error_format_errno("cannot listen to rank %d", self->plan->first_rank + i);
            attempt_break(self, EXIT_LAUNCHER_FAILED);
        }
    }
}

static void spawn_next(supervisor *self)
{
    int local_rank = self->started_count;
    scoped(start_close_kit) rank_kit kit;
    pid_t pid = 0;
    if (start_open_kit(self, local_rank, &kit) != RANKRUN_OK) {
        error_prefix("cannot start rank %d", self->plan->first_rank + local_rank);
        attempt_break(self, EXIT_LAUNCHER_FAILED);
    } else if (start_program(self, ROLE_RANK, local_rank, &kit, &pid)) {
        start_note_rank(self, pid);
    }
}

bool start_continue(supervisor *self)
{
    if (self->job->settings.start_method.value != START_SPAWN) {
        forking_continue(self);
        return false;
    }
    spawn_next(self);
    if (self->started_count == self->plan->local_size)
        start_finish(self);
    return true;
}

void start_cancel(supervisor *self)
{
    /* Ranks that were forked are still waiting to be let go, and have run nothing. */
    bool were_forked = self->job->settings.start_method.value != START_SPAWN;
    for (int i = 0; were_forked && i < self->started_count; i++) {
        if (rank_is_running(&self->ranks[i])) {
            self->ranks[i].signal_sent = SIGKILL;
            child_signal_group(self->ranks[i].pid, SIGKILL);
        }
    }
    if (self->template.stage == TEMPLATE_STARTING || self->template.stage == TEMPLATE_FORKING)
        forking_dismiss(self);
    for (int i = self->started_count; i < self->plan->local_size; i++)
        control_block_depart(&self->control_block, i, SLOT_EXITED);
    start_finish(self);
}
