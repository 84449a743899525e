/* Gets the ranks from a template, under the fork and forkserver start methods. One request is under way at a time.
 * lib/src/job/template.c is the other side. */
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/exit.h"
#include "base/openmp.h"
#include "base/scoped.h"
#include "io/say.h"
#include "ipc/message.h"
#include "supervision/state.h"

enum {
    RETRY_MS = 5
};

/* With no subreaper, forked ranks end with the template, and nothing will tell how. */
static void disown_ranks(supervisor *self)
{
    for (int i = 0; i < self->started_count; i++) {
        if (!rank_is_running(&self->ranks[i]))
            continue;
        if (self->life.phase < PHASE_STOPPING) {
            error_format("the template (pid %d) was killed, and its ranks with it", self->template.inner_pid);
            attempt_break(self, EXIT_LAUNCHER_FAILED);
        }
        children_disown(self, i);
    }
}

void forking_dismiss(supervisor *self)
{
    template_link *template = &self->template;
    if (template->stage != TEMPLATE_NONE && !self->front->is_subreaper)
        disown_ranks(self);
    loop_arm(&self->loop, &template->retry, NO_DEADLINE);
    /* It blocks every other signal. If it saw its socket close first it would exit 0, and a wrapper would go on. */
    if (template->stage == TEMPLATE_IDLE || template->stage == TEMPLATE_FORKING) {
        child_signal_group(template->pid, SIGKILL);
        openmp_remove_file(template->inner_pid);
    }
    loop_drop(&self->loop, &template->socket);
    template->stage = TEMPLATE_NONE;
    template->pid = 0;
    template->custody = CUSTODY_NONE;
}

void forking_release_ranks(supervisor *self)
{
    template_link *template = &self->template;
    if (template->custody != CUSTODY_HELD)
        return;
    template->custody = CUSTODY_RELEASING;
    message_head end = message_head_of(MESSAGE_FORKS_END, 0);
    if (!socket_send(template->socket.fd, &end, sizeof end, NULL, MSG_DONTWAIT))
        forking_dismiss(self);
}

static void fail(supervisor *self, int exit_status)
{
    attempt_break(self, exit_status);
    forking_dismiss(self);
}

static link_role template_role(const supervisor *self)
{
    if (self->job->settings.start_method.value == START_FORK)
        return ROLE_FORK_AT_INIT;
    return self->job->launch.is_python ? ROLE_FORK_IN_PYTHON : ROLE_FORK_AT_LOAD;
}

bool forking_awaits_wrapper(supervisor *self)
{
    template_link *template = &self->template;
    bool is_wrapped = template->stage != TEMPLATE_NONE && template->pid != template->inner_pid;
    if (!is_wrapped || self->life.running > 0)
        return is_wrapped;
    forking_release_ranks(self);
    if (template->stage == TEMPLATE_IDLE && template->custody == CUSTODY_NONE) {
        loop_drop(&self->loop, &template->socket); /* at which the template exits 0 */
        openmp_remove_file(template->inner_pid);
        template->stage = TEMPLATE_WRAPPING_UP;
    }
    return template->stage != TEMPLATE_NONE;
}

void forking_exited(supervisor *self, int wait_status)
{
    static const char *const fixes[] = {
        [ROLE_FORK_AT_INIT] = "--start-method fork needs a program that calls rankrun_init() or rankrun.init()",
        [ROLE_FORK_AT_LOAD] =
            "--start-method forkserver needs a program that is linked to librankrun, or a Python script",
        [ROLE_FORK_IN_PYTHON] = "--start-method forkserver needs the rankrun package and each module in \"preload\"",
    };
    template_link *template = &self->template;
    pid_t pid = template->pid;
    template->pid = 0;
    output_rank_exited(self->output, OUTPUT_TEMPLATE);
    template_stage stage = template->stage;
    forking_dismiss(self);
    bool is_needed = self->is_starting || (stage == TEMPLATE_WRAPPING_UP && wait_status != 0);
    if (!is_needed || self->life.phase != PHASE_RUNNING) /* a restart gets a new one */
        return;

    template->has_failed = true;
    phrase ending = child_ending_text(wait_status);
    if (stage == TEMPLATE_WRAPPING_UP) {
        error_format("the ranks succeeded, but then their wrapper (pid %d) %s", pid, ending.text);
        attempt_fail(self, child_exit_status(wait_status));
    } else if (stage != TEMPLATE_STARTING) {
        error_format("the template (pid %d) %s while it forked the ranks", pid, ending.text);
        attempt_break(self, EXIT_LAUNCHER_FAILED);
    } else if (wait_status != 0) {
        error_format("the program (pid %d) %s before it reached its fork point, so no rank was started", pid,
                     ending.text);
        attempt_fail(self, child_exit_status(wait_status));
    } else {
        error_format("the program (pid %d) %s before it reached its fork point, so no rank was started\n%s; "
                     "--start-method spawn runs any program",
                     pid, ending.text, fixes[template_role(self)]);
        attempt_break(self, EXIT_REFUSED);
    }
}

/* What a wrapper or the program itself has redirected stays so in the ranks. */
static void find_redirections(template_link *template)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        char path[64];
        struct stat now;
        const struct stat *given = &template->streams[fd];
        snprintf(path, sizeof path, "/proc/%d/fd/%d", template->inner_pid, fd);
        if (stat(path, &now) == 0 && (now.st_dev != given->st_dev || now.st_ino != given->st_ino))
            template->redirected |= 1U << fd;
    }
}

static bool let_go(supervisor *self, int local_rank)
{
    const rank_outcome *rank = &self->ranks[local_rank];
    if (rank->has_ended)
        return true;
    if (self->front->is_subreaper && !child_is_ours(rank->pid))
        return false;
    const binding *bound = plan_binding_of(self->plan, local_rank);
    if (bound)
        start_warn_of_binding(self, binding_apply_cpus(bound, rank->pid));
    message_head go = message_head_of(MESSAGE_GO, bound ? bound->node : -1);
    if (!service_tell(&self->links[local_rank], &go, sizeof go)) {
        error_format_errno("cannot let local rank %d run", local_rank);
        attempt_break(self, EXIT_LAUNCHER_FAILED);
    }
    return true;
}

static void let_all_go(supervisor *self, int thread_count)
{
    self->template.stage = TEMPLATE_IDLE;
    self->template.custody = self->front->is_subreaper ? CUSTODY_NONE : CUSTODY_HELD;
    if (thread_count > 1 && !self->has_warned_of_threads) /* even under -q: it may be all that explains a hang */
        say(SAY_ERROR,
            "the program ran %d threads when it forked its ranks, and each rank has only the one that "
            "forked; if they hang, start threads after the fork point, or use --start-method spawn",
            thread_count);
    self->has_warned_of_threads |= thread_count > 1;
    for (int i = 0; i < self->started_count; i++) {
        if (let_go(self, i))
            continue;
        error_format("a wrapper around the program adopts orphaned processes, so forked ranks cannot be supervised; "
                     "remove it, or use --start-method spawn");
        attempt_break(self, EXIT_REFUSED);
        children_disown(self, i);
    }
    start_finish(self);
}

static void on_message(supervisor *self, const message *news)
{
    template_link *template = &self->template;
    message_kind kind = news->head->kind;
    bool is_forking = template->stage == TEMPLATE_FORKING, has_all = self->started_count == self->plan->local_size;
    if (kind == MESSAGE_READY && template->stage == TEMPLATE_STARTING) {
        template->inner_pid = news->head->value;
        find_redirections(template);
        template->stage = TEMPLATE_IDLE;
    } else if (kind == MESSAGE_BORN && is_forking && !has_all && news->head->value > 1) {
        start_note_rank(self, news->head->value);
        template->is_due = true;
    } else if (kind == MESSAGE_FORKS_DONE && is_forking && has_all) {
        let_all_go(self, news->head->value);
    } else if (kind == MESSAGE_FORKS_DONE && template->custody == CUSTODY_RELEASING) {
        template->custody = CUSTODY_NONE;
    } else if (kind == MESSAGE_EXITED && template->custody == CUSTODY_HELD &&
               news->size_bytes == sizeof(exit_message)) {
        const exit_message *end = (const exit_message *)news->head;
        children_note_exit(self, end->head.value, (int)end->wait_status, end->peak_memory_bytes);
    } else {
        protocol_take_error(news->head, news->size_bytes);
        fail(self, template->stage == TEMPLATE_STARTING ? EXIT_REFUSED : EXIT_LAUNCHER_FAILED);
    }
}

void forking_read(supervisor *self)
{
    template_link *template = &self->template;
    while (template->socket.fd >= 0) {
        scoped(message_close) message news;
        rankrun_status status = message_take(template->socket.fd, MSG_DONTWAIT, &news);
        if (status == RANKRUN_OK && !news.head)
            return;
        if (status == RANKRUN_OK) {
            on_message(self, &news);
        } else if (status != RANKRUN_E_PEER_GONE) {
            fail(self, EXIT_LAUNCHER_FAILED);
        } else if (template->stage == TEMPLATE_STARTING) { /* its exit will tell why */
            loop_drop(&self->loop, &template->socket);
        } else if (self->is_starting) {
            error_format("the template (pid %d) was killed while it forked the ranks", template->inner_pid);
            fail(self, EXIT_LAUNCHER_FAILED);
        } else {
            forking_dismiss(self);
        }
    }
}

static void on_readable(void *context, uint32_t events)
{
    (void)events;
    forking_read(context);
}

static void on_retry(void *context)
{
    ((supervisor *)context)->template.is_due = true;
}

static void start_template(supervisor *self)
{
    template_link *template = &self->template;
    *template = (template_link){
        .socket = {.fd = -1, .ready = on_readable, .context = self},
        .retry = {.expired = on_retry, .context = self},
    };
    /* Under fork it runs the top of the program, which may read its input. */
    bool reads_stdin = self->front->may_read_stdin && template_role(self) == ROLE_FORK_AT_INIT &&
                       self->job->settings.stdin_rank.value != CONFIG_NONE;
    scoped(start_close_kit)
        rank_kit kit = {.control_fd = -1, .streams = {reads_stdin ? STDIN_FILENO : self->null_fd, -1, -1}};
    int ends[2] = {-1, -1};
    bool is_linked = socket_pair(ends);
    template->socket.fd = ends[0];
    kit.control_fd = ends[1];
    rankrun_status status = is_linked && loop_watch(&self->loop, &template->socket, EPOLLIN)
                                ? output_connect(self->output, OUTPUT_TEMPLATE, &kit.streams[STDOUT_FILENO])
                                : error_system("cannot link to the template");
    if (status != RANKRUN_OK) {
        fail(self, EXIT_LAUNCHER_FAILED);
    } else if (start_program(self, template_role(self), 0, &kit, &template->pid)) {
        template->stage = TEMPLATE_STARTING;
        template->group = template->pid;
        for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
            fstat(kit.streams[fd], &template->streams[fd]);
    }
}

/* Returns false with errno set. */
static bool send_kit(const supervisor *self, int local_rank, const rank_kit *kit)
{
    size_t size_bytes = sizeof(message_head);
    for (size_t i = 0; i < kit->env.count; i++)
        size_bytes += strlen(kit->env.entries[i]) + 1;
    message_head *request = malloc(size_bytes);
    if (!request)
        return false;
    *request = message_head_of(MESSAGE_FORK, local_rank);
    request->serial = self->template.redirected;
    char *next = (char *)(request + 1);
    for (size_t i = 0; i < kit->env.count; i++)
        next = stpcpy(next, kit->env.entries[i]) + 1;
    fd_list fds = {{kit->streams[0], kit->streams[1], kit->streams[2], kit->control_fd, self->control_block_fd},
                   FORK_FD_COUNT};
    bool sent = socket_send(self->template.socket.fd, request, size_bytes, &fds, MSG_DONTWAIT);
    int saved = errno;
    free(request);
    errno = saved;
    return sent;
}

/* The user's other programs have too many descriptors in flight, and no event tells when that is over. */
static rankrun_status retry_later(supervisor *self)
{
    if (in_flight_should_report(&self->template.stall))
        say(SAY_ERROR, "waiting to fork the ranks: " IN_FLIGHT_ADVICE);
    loop_arm(&self->loop, &self->template.retry, deadline_after_ms(RETRY_MS));
    return in_flight_check(&self->template.stall);
}

static rankrun_status send_request(supervisor *self)
{
    int local_rank = self->started_count;
    if (local_rank == self->plan->local_size) {
        message_head end = message_head_of(MESSAGE_FORKS_END, !self->front->is_subreaper);
        bool sent = socket_send(self->template.socket.fd, &end, sizeof end, NULL, MSG_DONTWAIT);
        return sent ? RANKRUN_OK : error_system("cannot reach the template");
    }
    scoped(start_close_kit) rank_kit kit;
    rankrun_status status = start_open_kit(self, local_rank, &kit);
    if (status != RANKRUN_OK)
        return status;
    if (!send_kit(self, local_rank, &kit))
        return errno == ETOOMANYREFS ? retry_later(self) : error_system("cannot reach the template");
    self->template.stall = (in_flight_wait){0};
    return RANKRUN_OK;
}

void forking_continue(supervisor *self)
{
    template_link *template = &self->template;
    if (template->stage == TEMPLATE_NONE)
        start_template(self);
    if (template->stage == TEMPLATE_IDLE) {
        template->stage = TEMPLATE_FORKING;
        template->is_due = true;
    }
    if (template->stage != TEMPLATE_FORKING || !template->is_due)
        return;
    template->is_due = false;
    if (send_request(self) != RANKRUN_OK) {
        error_prefix("cannot fork the ranks");
        fail(self, EXIT_LAUNCHER_FAILED);
    }
}
