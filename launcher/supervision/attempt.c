/* Creates and closes what the ranks of one attempt have in common. */
#include "supervision/attempt.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "inspect/python_stack.h"
#include "launcher_api/ipc.h"
#include "process/procfs.h"
#include "report/exception.h"
#include "supervision/port.h"

void attempt_init(attempt *self, const plan *planned)
{
    *self =
        (attempt){.plan = planned, .exception_log_fd = -1, .crash_log_fd = -1, .shared_fd = -1, .port_claim_fd = -1};
    snprintf(self->run_id, sizeof self->run_id, "%s", planned->place->run_id);
    if (!*self->run_id)
        run_id_make(self->run_id, sizeof self->run_id);
    for (int i = 0; i < planned->local_size; i++)
        self->error_file_fds[i] = -1;
}

void attempt_begin(attempt *self, int number)
{
    self->number = number;
    self->started_ns = clock_now_ns();
    self->earlier_oom_kills = machine_count_oom_kills();
}

static rankrun_status open_control_block(attempt *self)
{
    const plan *planned = self->plan;
    node_shape shape = {
        .local_size = planned->local_size,
        .node_count = planned->place->node_count,
        .node_rank = planned->place->node_rank,
        .restart_count = planned->place->first_restart_count + self->number,
        .rules_bytes = planned->rules_bytes,
        .collective_bytes = collectives_area_bytes(planned->local_size),
    };
    scoped_fd fd = -1;
    rankrun_status status = control_block_create(&shape, &self->shared, &fd);
    if (status != RANKRUN_OK)
        return status;
    self->shared_fd = fcntl(fd, F_DUPFD_CLOEXEC, LOWEST_INHERITED_FD);
    if (self->shared_fd < 0)
        self->shared_fd = fd_take(&fd);
    memcpy(self->shared.rules, planned->rules, planned->rules_bytes);
    for (int i = 0; i < planned->local_size; i++) {
        self->shared.slots[i].rules_offset_bytes = plan_class_of(planned, i)->rules_offset_bytes;
        self->shared.slots[i].device = plan_class_of(planned, i)->device;
    }
    return RANKRUN_OK;
}

/* Creates a memfd and names it in a variable, or else empties the one that the last attempt had. */
static rankrun_status open_log(int *fd, const char *name, const char *variable, env_list *common_env)
{
    if (*fd >= 0)
        return ftruncate(*fd, 0) == 0 ? RANKRUN_OK : error_system("cannot empty the log %s", name);
    *fd = memfd_create(name, MFD_CLOEXEC);
    if (*fd < 0)
        return error_system("cannot create the log %s", name);
    env_list_set(common_env, variable, procfs_descriptor_path(getpid(), *fd).text);
    return env_list_settle(common_env);
}

/* The last attempt's claim is held until the new one is made, so that the two ports differ. */
static rankrun_status choose_port(attempt *self)
{
    scoped_fd last_claim = fd_take(&self->port_claim_fd);
    self->master_port = self->plan->place->master_port;
    return self->master_port == 0 ? port_claim(&self->master_port, &self->port_claim_fd) : RANKRUN_OK;
}

rankrun_status attempt_open(attempt *self, env_list *common_env)
{
    rankrun_status status = open_control_block(self);
    if (status == RANKRUN_OK)
        status = open_log(&self->exception_log_fd, EXCEPTION_LOG_NAME, EXCEPTION_LOG_VARIABLE, common_env);
    if (status == RANKRUN_OK)
        status = open_log(&self->crash_log_fd, CRASH_LOG_NAME, CRASH_LOG_VARIABLE, common_env);
    return status == RANKRUN_OK ? choose_port(self) : status;
}

void attempt_close(attempt *self)
{
    for (int i = 0; i < self->plan->local_size; i++)
        fd_close(&self->error_file_fds[i]);
    control_block_close(&self->shared);
    fd_close(&self->shared_fd);
}

/* It is a memfd, so that no file can be left behind. */
void attempt_offer_error_file(attempt *self, int local_rank, env_list *env)
{
    int *fd = &self->error_file_fds[local_rank];
    fd_close(fd);
    *fd = memfd_create("rankrun-error-file", MFD_CLOEXEC);
    if (*fd >= 0)
        env_list_set(env, "TORCHELASTIC_ERROR_FILE", procfs_descriptor_path(getpid(), *fd).text);
}

bool attempt_ran_out_of_memory(const attempt *self, int wait_status)
{
    return WIFSIGNALED(wait_status) && WTERMSIG(wait_status) == SIGKILL && self->earlier_oom_kills >= 0 &&
           machine_count_oom_kills() > self->earlier_oom_kills;
}
