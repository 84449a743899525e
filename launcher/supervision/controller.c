/* Tells a controller about the ranks, and carries out its commands. */
#include "supervision/controller.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "io/say.h"
#include "launcher_api/tensors.h"

static void signal_rank(const controller *self, int index, int signal_number)
{
    if (index < 0 || index >= self->rank_count)
        return;
    const rank_outcome *rank = &self->ranks[index];
    if (rank->pid > 0 && !rank->has_ended) /* it has not been reaped, so no other process has its pid */
        kill(rank->pid, signal_number);
}

static void release(controller *self, int32_t grace_ms)
{
    self->is_holding = false;
    if (grace_ms >= 0) {
        *self->grace_ms = grace_ms;
        self->is_timer_due = true;
    }
}

static void on_command(void *context, uint32_t events)
{
    (void)events;
    controller *self = context;
    controller_command command;
    if (recv(self->commands.fd, &command, sizeof command, MSG_DONTWAIT) != sizeof command) {
        loop_drop(self->loop, &self->commands);
        release(self, -1);
    } else if (command.kind == COMMAND_SIGNAL) {
        signal_rank(self, command.rank, command.value);
    } else {
        release(self, command.value);
        if (command.kind == COMMAND_STOP)
            lifecycle_step(self->life, (lifecycle_event){.kind = EVENT_STOP, .signal = SIGTERM});
    }
}

/* Takes the next number from the list. Returns -1 unless it is an open descriptor of that type. */
static int take_fd(const char **list, mode_t type)
{
    char *end = NULL;
    long fd = strtol(*list, &end, 10);
    struct stat file;
    bool is_valid = end != *list && fd > STDERR_FILENO && fd <= INT_MAX && fstat((int)fd, &file) == 0 &&
                    (file.st_mode & S_IFMT) == type && fcntl((int)fd, F_SETFD, FD_CLOEXEC) == 0;
    *list = end;
    return is_valid ? (int)fd : -1;
}

/* -1 if there is no controller. */
static int command_socket(void)
{
    const char *list = getenv(CONTROLLER_VARIABLE);
    return list ? take_fd(&list, S_IFSOCK) : -1;
}

static void send_text(void *context, const char *text, size_t size_bytes)
{
    (void)context;
    send(command_socket(), text, size_bytes, MSG_NOSIGNAL);
}

rankrun_status controller_receive_job(checkpoint *model)
{
    const char *list = getenv(CONTROLLER_VARIABLE);
    if (!list || take_fd(&list, S_IFSOCK) < 0)
        return RANKRUN_OK;
    say_redirect(send_text, NULL);
    list = strchr(list, ';');
    if (!list)
        return RANKRUN_OK;
    list++;
    int table_fd = take_fd(&list, S_IFREG);
    return checkpoint_from_bundle(table_fd, take_fd(&list, S_IFREG), model);
}

void controller_accept_job(void)
{
    say_redirect(NULL, NULL);
    if (command_socket() >= 0)
        send_text(NULL, "", 1);
}

rankrun_status controller_open(controller *self, loop *events, launch *command, int64_t *grace_ms, lifecycle *life,
                               const rank_outcome *ranks)
{
    const char *list = getenv(CONTROLLER_VARIABLE);
    if (!list)
        return RANKRUN_OK;
    *self = (controller){.loop = events,
                         .rank_count = command->plan->local_size,
                         .grace_ms = grace_ms,
                         .life = life,
                         .ranks = ranks,
                         .is_holding = true};
    self->commands = (watch){.fd = take_fd(&list, S_IFSOCK), .ready = on_command, .context = self};
    self->exit_fds = calloc((size_t)self->rank_count, sizeof *self->exit_fds);
    if (!self->exit_fds)
        return error_no_memory();
    bool is_valid = self->commands.fd >= 0;
    for (int i = 0; i < self->rank_count; i++) {
        self->exit_fds[i] = take_fd(&list, S_IFSOCK);
        is_valid &= self->exit_fds[i] >= 0;
    }
    if (!is_valid)
        return error_set(RANKRUN_E_INVALID, CONTROLLER_VARIABLE " is for rankrun.spawn alone; unset it");
    if (!loop_watch(events, &self->commands, EPOLLIN))
        return error_system("cannot listen to the caller of rankrun.spawn");
    env_list_set(&command->common_env, CONTROLLER_VARIABLE, NULL);
    return env_list_settle(&command->common_env);
}

void controller_close(controller *self)
{
    if (!self->exit_fds)
        return;
    loop_drop(self->loop, &self->commands);
    for (int i = 0; i < self->rank_count; i++)
        fd_close(&self->exit_fds[i]);
    free(memory_take(&self->exit_fds));
}

static bool is_stopping_for_a_rank(const lifecycle *life)
{
    return life->phase == PHASE_STOPPING && life->failed_rank >= 0 && life->stop_signal == 0 &&
           life->broken_status == 0 && !life->is_overdue;
}

lifecycle_orders controller_filter(controller *self, lifecycle_orders orders)
{
    if (!self->exit_fds)
        return orders;
    if (self->is_holding && is_stopping_for_a_rank(self->life)) {
        self->is_stop_due = self->is_timer_due = true;
        return (lifecycle_orders){.timer = TIMER_OFF};
    }
    if (self->is_stop_due && self->life->phase == PHASE_STOPPING && orders.signal == 0)
        orders.signal = SIGTERM;
    if (self->is_timer_due && self->life->is_in_grace)
        orders.timer = TIMER_GRACE;
    self->is_stop_due = self->is_timer_due = false;
    return orders;
}

/* Each socket gets one message, which fits its buffer. If that is lost, the controller still sees the launcher exit. */
static void send_numbers(int fd, const int32_t *numbers, int count)
{
    send(fd, numbers, (size_t)count * sizeof *numbers, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static bool send_pids(const controller *self)
{
    int count = self->rank_count;
    int32_t *pids = calloc((size_t)count, sizeof *pids);
    if (!pids)
        return false;
    for (int i = 0; i < count; i++)
        pids[i] = self->ranks[i].pid;
    send_numbers(self->commands.fd, pids, count);
    free(pids);
    return true;
}

void controller_report(controller *self, bool is_starting)
{
    if (!self->exit_fds)
        return;
    if (!is_starting && !self->has_sent_pids)
        self->has_sent_pids = send_pids(self);
    for (int i = 0; i < self->rank_count; i++) {
        if (self->ranks[i].has_ended && self->exit_fds[i] >= 0) {
            send_numbers(self->exit_fds[i], &(int32_t){self->ranks[i].wait_status}, 1);
            fd_close(&self->exit_fds[i]);
        }
    }
}
