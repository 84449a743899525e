/* Starts the template, and has it fork the ranks one by one. */
#include "supervision/template.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "io/say.h"
#include "launcher_api/ipc.h"
#include "process/child.h"
#include "process/procfs.h"

enum {
    RETRY_MS = 5
};

static link_role role_of(const launch *command)
{
    if (command->plan->settings->start_method.value == START_FORK)
        return ROLE_FORK_AT_INIT;
    return command->is_python ? ROLE_FORK_IN_PYTHON : ROLE_FORK_AT_LOAD;
}

/* With no subreaper, forked ranks end with the template, and nothing will tell how. */
static void abandon_ranks(template_process *self)
{
    for (int i = 0; i < self->ranks->started_count; i++) {
        if (!rank_is_running(&self->ranks->each[i]))
            continue;
        if (self->life->phase < PHASE_STOPPING) {
            error_format("the template (pid %d) was killed, and its ranks with it", self->inner_pid);
            lifecycle_break(self->life, EXIT_LAUNCHER_FAILED);
        }
        ranks_abandon(self->ranks, i);
    }
}

void template_dismiss(template_process *self)
{
    if (self->stage != TEMPLATE_NONE && !self->is_subreaper)
        abandon_ranks(self);
    loop_arm(self->loop, &self->retry, NO_DEADLINE);
    /* It blocks every other signal. If it saw its socket close first it would exit 0, and a wrapper would go on. */
    if (self->stage == TEMPLATE_IDLE || self->stage == TEMPLATE_FORKING) {
        child_signal_group(self->pid, SIGKILL);
        openmp_remove_file(self->inner_pid);
    }
    loop_drop(self->loop, &self->socket);
    self->stage = TEMPLATE_NONE;
    self->pid = 0;
    self->parent = PARENT_NONE;
}

static void fail(template_process *self, int exit_status)
{
    lifecycle_break(self->life, exit_status);
    template_dismiss(self);
}

static bool send_forks_end(const template_process *self, bool keeps_ranks)
{
    message_head end = message_head_of(MESSAGE_FORKS_END, keeps_ranks);
    return socket_send(self->socket.fd, &end, sizeof end, NULL, MSG_DONTWAIT);
}

void template_release_ranks(template_process *self)
{
    if (self->parent != PARENT_HOLDING)
        return;
    self->parent = PARENT_REAPING;
    if (!send_forks_end(self, false))
        template_dismiss(self);
}

bool template_awaits_wrapper(template_process *self)
{
    bool is_wrapped = self->stage != TEMPLATE_NONE && self->pid != self->inner_pid;
    if (!is_wrapped || self->life->running > 0)
        return is_wrapped;
    template_release_ranks(self);
    if (self->stage == TEMPLATE_IDLE && self->parent == PARENT_NONE) {
        loop_drop(self->loop, &self->socket); /* at which the template exits 0 */
        openmp_remove_file(self->inner_pid);
        self->stage = TEMPLATE_IN_WRAPPER;
    }
    return self->stage != TEMPLATE_NONE;
}

void template_note_exit(template_process *self, int wait_status)
{
    static const char *const fixes[] = {
        [ROLE_FORK_AT_INIT] = "--start-method fork needs a program that calls rankrun_init() or rankrun.init()",
        [ROLE_FORK_AT_LOAD] =
            "--start-method forkserver needs a program that is linked to librankrun, or a Python script",
        [ROLE_FORK_IN_PYTHON] = "--start-method forkserver needs the rankrun package and each module in \"preload\"",
    };
    pid_t pid = self->pid;
    self->pid = 0;
    output_rank_exited(self->spawner->output, OUTPUT_TEMPLATE);
    template_stage stage = self->stage;
    template_dismiss(self);
    bool is_needed = self->ranks->is_starting || (stage == TEMPLATE_IN_WRAPPER && wait_status != 0);
    if (!is_needed || self->life->phase != PHASE_RUNNING) /* a restart gets a new one */
        return;

    self->has_failed = true;
    phrase ending = child_ending_text(wait_status);
    if (stage == TEMPLATE_IN_WRAPPER) {
        error_format("the ranks succeeded, but then their wrapper (pid %d) %s", pid, ending.text);
        lifecycle_fail(self->life, child_exit_status(wait_status));
    } else if (stage != TEMPLATE_STARTING) {
        error_format("the template (pid %d) %s while it forked the ranks", pid, ending.text);
        lifecycle_break(self->life, EXIT_LAUNCHER_FAILED);
    } else if (wait_status != 0) {
        error_format("the program (pid %d) %s before it reached its fork point, so no rank was started", pid,
                     ending.text);
        lifecycle_fail(self->life, child_exit_status(wait_status));
    } else {
        error_format("the program (pid %d) %s before it reached its fork point, so no rank was started\n%s; "
                     "--start-method spawn runs any program",
                     pid, ending.text, fixes[role_of(self->spawner->command)]);
        lifecycle_break(self->life, EXIT_REFUSED);
    }
}

/* What a wrapper or the program itself has redirected stays so in the ranks. */
static void find_redirections(template_process *self)
{
    self->redirected = 0;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        struct stat found;
        const struct stat *given = &self->streams[fd];
        phrase path = procfs_descriptor_path(self->inner_pid, fd);
        if (stat(path.text, &found) == 0 && (found.st_dev != given->st_dev || found.st_ino != given->st_ino))
            self->redirected |= 1U << fd;
    }
}

/* A forked rank runs nothing until it gets MESSAGE_GO. */
static void unblock_rank(template_process *self, int local_rank)
{
    const rank_outcome *rank = &self->ranks->each[local_rank];
    if (rank->has_ended)
        return;
    if (self->is_subreaper && !child_is_ours(rank->pid)) {
        error_format("a wrapper around the program adopts orphaned processes, so forked ranks cannot be supervised; "
                     "remove it, or use --start-method spawn");
        lifecycle_break(self->life, EXIT_REFUSED);
        ranks_abandon(self->ranks, local_rank);
        return;
    }
    const binding *bound = plan_binding_of(self->spawner->command->plan, local_rank);
    if (bound)
        child_warn_of_binding(binding_apply_cpus(bound, rank->pid));
    message_head go = message_head_of(MESSAGE_GO, bound ? bound->node : -1);
    if (!connection_send(&self->spawner->server->connections[local_rank], &go, sizeof go)) {
        error_format_errno("cannot let local rank %d run", local_rank);
        lifecycle_break(self->life, EXIT_LAUNCHER_FAILED);
    }
}

static void on_all_forked(template_process *self, int thread_count)
{
    self->stage = TEMPLATE_IDLE;
    self->parent = self->is_subreaper ? PARENT_NONE : PARENT_HOLDING;
    if (thread_count > 1 && !self->has_warned_of_threads) /* even under -q: it may be all that explains a hang */
        say(SAY_ERROR,
            "the program ran %d threads when it forked its ranks, and each rank has only the one that "
            "forked; if they hang, start threads after the fork point, or use --start-method spawn",
            thread_count);
    self->has_warned_of_threads |= thread_count > 1;
    for (int i = 0; i < self->ranks->started_count; i++)
        unblock_rank(self, i);
    ranks_end_start(self->ranks);
}

static void on_rank_exited(template_process *self, const exit_message *end)
{
    if (WIFSIGNALED((int)end->wait_status))
        openmp_remove_file(end->head.value);
    ranks_note_exit(self->ranks, end->head.value, (zombie){(int)end->wait_status, end->peak_memory_bytes});
}

static void on_message(template_process *self, const message_head *head, size_t size_bytes)
{
    bool is_forking = self->stage == TEMPLATE_FORKING, has_all = self->ranks->started_count == self->ranks->count;
    if (head->kind == MESSAGE_READY && self->stage == TEMPLATE_STARTING) {
        self->inner_pid = head->value;
        find_redirections(self);
        self->stage = TEMPLATE_IDLE;
    } else if (head->kind == MESSAGE_FORKED && is_forking && !has_all && head->value > 1) {
        ranks_add(self->ranks, head->value);
        self->is_request_due = true;
    } else if (head->kind == MESSAGE_FORKS_DONE && is_forking && has_all) {
        on_all_forked(self, head->value);
    } else if (head->kind == MESSAGE_FORKS_DONE && self->parent == PARENT_REAPING) {
        self->parent = PARENT_NONE;
    } else if (head->kind == MESSAGE_EXITED && self->parent == PARENT_HOLDING && size_bytes == sizeof(exit_message)) {
        on_rank_exited(self, (const exit_message *)head);
    } else {
        protocol_take_error(head, size_bytes);
        fail(self, self->stage == TEMPLATE_STARTING ? EXIT_REFUSED : EXIT_LAUNCHER_FAILED);
    }
}

void template_read(template_process *self)
{
    while (self->socket.fd >= 0) {
        scoped(message_close) message received;
        rankrun_status status = message_take(self->socket.fd, MSG_DONTWAIT, &received);
        if (status == RANKRUN_OK && !received.head)
            return;
        if (status == RANKRUN_OK) {
            on_message(self, received.head, received.size_bytes);
        } else if (status != RANKRUN_E_PEER_GONE) {
            fail(self, EXIT_LAUNCHER_FAILED);
        } else if (self->stage == TEMPLATE_STARTING) { /* its exit will tell why */
            loop_drop(self->loop, &self->socket);
        } else if (self->ranks->is_starting) {
            error_format("the template (pid %d) was killed while it forked the ranks", self->inner_pid);
            fail(self, EXIT_LAUNCHER_FAILED);
        } else {
            template_dismiss(self);
        }
    }
}

static void on_readable(void *context, uint32_t events)
{
    (void)events;
    template_read(context);
}

static void on_retry(void *context)
{
    ((template_process *)context)->is_request_due = true;
}

static void start(template_process *self)
{
    const launch *command = self->spawner->command;
    link_role role = role_of(command);
    /* Under fork it runs the top of the program, which may read its input. */
    bool wants_stdin = role == ROLE_FORK_AT_INIT && command->plan->settings->stdin_rank.value != CONFIG_NONE;
    scoped(child_inputs_close) child_inputs inputs = spawner_new_inputs(self->spawner, wants_stdin);
    int ends[2] = {-1, -1};
    bool is_linked = socket_pair(ends);
    inputs.socket_fd = ends[1];
    self->socket = (watch){.fd = ends[0], .ready = on_readable, .context = self};
    self->retry = (timer){.expired = on_retry, .context = self};
    self->stall = (in_flight_wait){0};
    self->group = self->inner_pid = 0;
    self->has_failed = false;
    rankrun_status status = is_linked && loop_watch(self->loop, &self->socket, EPOLLIN)
                                ? output_connect(self->spawner->output, OUTPUT_TEMPLATE, &inputs.streams[STDOUT_FILENO])
                                : error_system("cannot link to the template");
    int exit_status =
        status == RANKRUN_OK ? spawner_run(self->spawner, role, 0, &inputs, &self->pid) : EXIT_LAUNCHER_FAILED;
    if (exit_status != 0) {
        fail(self, exit_status);
        return;
    }
    self->stage = TEMPLATE_STARTING;
    self->group = self->pid;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        fstat(inputs.streams[fd], &self->streams[fd]);
}

/* Returns false with errno set. */
static bool send_fork(const template_process *self, int local_rank, const child_inputs *inputs)
{
    size_t size_bytes = sizeof(message_head);
    for (size_t i = 0; i < inputs->env.count; i++)
        size_bytes += strlen(inputs->env.entries[i]) + 1;
    message_head *head = malloc(size_bytes);
    if (!head)
        return false;
    *head = message_head_of(MESSAGE_FORK, local_rank);
    head->serial = self->redirected;
    char *next = (char *)(head + 1);
    for (size_t i = 0; i < inputs->env.count; i++)
        next = stpcpy(next, inputs->env.entries[i]) + 1;
    const int *streams = inputs->streams;
    fd_list fds = {{streams[0], streams[1], streams[2], inputs->socket_fd, self->spawner->attempt->shared_fd},
                   FORK_FD_COUNT};
    bool is_sent = socket_send(self->socket.fd, head, size_bytes, &fds, MSG_DONTWAIT);
    int saved = errno;
    free(head);
    errno = saved;
    return is_sent;
}

/* The user's other programs have too many descriptors in flight, and no event tells when that is over. */
static rankrun_status retry_later(template_process *self)
{
    if (in_flight_should_report(&self->stall))
        say(SAY_ERROR, "waiting to fork the ranks: " IN_FLIGHT_ADVICE);
    loop_arm(self->loop, &self->retry, deadline_after_ms(RETRY_MS));
    return in_flight_check(&self->stall);
}

static rankrun_status send_request(template_process *self)
{
    int local_rank = self->ranks->started_count;
    if (local_rank == self->ranks->count)
        return send_forks_end(self, !self->is_subreaper) ? RANKRUN_OK : error_system("cannot reach the template");
    scoped(child_inputs_close) child_inputs inputs;
    rankrun_status status = spawner_rank_inputs(self->spawner, local_rank, &inputs);
    if (status != RANKRUN_OK)
        return status;
    if (!send_fork(self, local_rank, &inputs))
        return errno == ETOOMANYREFS ? retry_later(self) : error_system("cannot reach the template");
    self->stall = (in_flight_wait){0};
    return RANKRUN_OK;
}

void template_fork_ranks(template_process *self)
{
    if (self->stage == TEMPLATE_NONE)
        start(self);
    if (self->stage == TEMPLATE_IDLE) {
        self->stage = TEMPLATE_FORKING;
        self->is_request_due = true;
    }
    if (self->stage != TEMPLATE_FORKING || !self->is_request_due)
        return;
    self->is_request_due = false;
    if (send_request(self) != RANKRUN_OK) {
        error_prefix("cannot fork the ranks");
        fail(self, EXIT_LAUNCHER_FAILED);
    }
}

void template_cancel_forks(template_process *self)
{
    for (rank_outcome *rank = self->ranks->each; rank < self->ranks->each + self->ranks->started_count; rank++) {
        if (rank_is_running(rank))
            rank->signal_sent = SIGKILL;
    }
    ranks_signal_groups(self->ranks, SIGKILL);
    if (self->stage == TEMPLATE_STARTING || self->stage == TEMPLATE_FORKING)
        template_dismiss(self);
}
