/* The template process, which forks ranks when the launcher asks.
 *
 * The ranks must be the supervisor's children, as spawned ones are. So for each attempt the template forks an
 * intermediate process, which forks the ranks and exits; the supervisor, a subreaper, inherits them, and only then lets
 * them run. Where the system allows no subreaper, the intermediate process stays until the attempt is over, and reports
 * the ranks' exits. */
#include "job/template.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/argument.h"
#include "base/exit.h"
#include "base/scoped.h"
#include "base/threads.h"
#include "base/workarounds.h"
#include "cuda/cuda.h"
#include "ipc/message.h"
#include "job/forked_ranks.h"
#include "memory/numa_policy.h"

typedef struct {
    int socket_fd;
    sigset_t mask; /* as the program had it, like its handling of SIGCHLD */
    struct sigaction on_child;
} template_state;

bool template_is_pending(link_role role)
{
    launcher_link link;
    return link_read(&link) == RANKRUN_OK && link.role == role;
}

/* The template ends with _exit(): the program's exit handlers are for its ranks. */
static _Noreturn void give_up(const template_state *self, rankrun_status status)
{
    error_message failure = protocol_error(status);
    socket_send(self->socket_fd, &failure, sizeof failure, NULL, 0);
    _exit(EXIT_LAUNCHER_FAILED);
}

static void tell(const template_state *self, message_kind kind, int32_t value)
{
    message_head news = message_head_of(kind, value);
    if (!socket_send(self->socket_fd, &news, sizeof news, NULL, 0))
        give_up(self, error_system("the template cannot reach the launcher"));
}

/* For a rank that has not run yet, and so cannot be given an error. */
static void tell_errno(int control_fd, message_kind kind)
{
    message_head news = message_head_of(kind, errno);
    socket_send(control_fd, &news, sizeof news, NULL, 0);
}

static bool set_variables(const message *request)
{
    char *next = (char *)(request->head + 1), *end = (char *)request->head + request->size_bytes;
    if (next < end && end[-1] != '\0')
        return false;
    while (next < end) {
        char *name = next, *equals = strchr(name, '=');
        next += strlen(next) + 1;
        if (equals)
            *equals = '\0';
        if (equals ? setenv(name, equals + 1, 1) < 0 : unsetenv(name) < 0)
            return false;
    }
    return true;
}

/* The link's descriptors outlive an exec, as a spawned rank's do. */
static bool take_descriptors(message *request, launcher_link *link)
{
    int *fds = request->fds.fds;
    for (int i = 0; i < FORK_FD_COUNT; i++) {
        if (fds[i] <= STDERR_FILENO) /* the program had closed that stream */
            fds[i] = fcntl(fds[i], F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    }
    *link = (launcher_link){ROLE_RANK, request->head->value, fd_take(&fds[FORK_FD_CONTROL]),
                            fd_take(&fds[FORK_FD_CONTROL_BLOCK])};
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        bool is_kept = request->head->serial >> fd & 1;
        if (!is_kept && dup2(fds[FORK_FD_STDIN + fd], fd) < 0)
            return false;
    }
    return fcntl(link->socket_fd, F_SETFD, 0) == 0 && fcntl(link->control_block_fd, F_SETFD, 0) == 0;
}

static long wanted_thread_count(void)
{
    const char *value = getenv("OMP_NUM_THREADS");
    return value ? strtol(value, NULL, 10) : 0;
}

/* An OpenMP runtime reads OMP_NUM_THREADS when it is loaded, which was in the template, before the rank's was set. */
static void apply_thread_count(long inherited_count)
{
    long count = wanted_thread_count();
    if (count > 0 && count != inherited_count)
        openmp_set_thread_count((int)count);
}

/* Forked ranks all have the template's command line, so ps can tell them apart only by their names. */
static void name_after_rank(void)
{
    char program[16] = "", name[64]; /* the kernel keeps 15 bytes */
    const char *rank = getenv("RANK");
    prctl(PR_GET_NAME, program);
    snprintf(name, sizeof name, "rank%s:%s", rank ? rank : "", program);
    prctl(PR_SET_NAME, name);
}

static void become_rank(template_state *self, message *request)
{
    launcher_link link;
    long inherited_thread_count = wanted_thread_count();
    if (setsid() < 0 || !take_descriptors(request, &link) || !set_variables(request) ||
        setenv(LINK_VARIABLE, link_format(&link).text, 1) < 0)
        give_up(self, error_system("cannot set up local rank %d", request->head->value));
    fd_close(&self->socket_fd);
    name_after_rank();

    message_head go;
    ssize_t size = socket_receive(link.socket_fd, &go, sizeof go, NULL, 0);
    if (size < 0)
        tell_errno(link.socket_fd, MESSAGE_UNSTARTED);
    if (size != sizeof go || go.kind != MESSAGE_GO)
        _exit(EXIT_LAUNCHER_FAILED);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    errno = numa_policy_prefer(go.value);
    if (errno != 0)
        tell_errno(link.socket_fd, MESSAGE_UNBOUND);
    openmp_forget_workers();
    apply_thread_count(inherited_thread_count);
    sigaction(SIGCHLD, &self->on_child, NULL);
    pthread_sigmask(SIG_SETMASK, &self->mask, NULL);
}

static void stay_with_ranks(const template_state *self, array *ranks)
{
    tell(self, MESSAGE_FORKS_DONE, threads_count(getppid()));
    rankrun_status status = forked_ranks_report(ranks, self->socket_fd);
    forked_ranks_kill(ranks);
    if (status != RANKRUN_OK)
        give_up(self, status);
}

/* The intermediate process. It returns only in the ranks. */
static void fork_ranks(template_state *self)
{
    scoped(array_free) array ranks = {0};
    for (;;) {
        scoped(message_close) message request;
        rankrun_status status = message_take(self->socket_fd, 0, &request);
        if (status == RANKRUN_OK && request.head->kind == MESSAGE_FORKS_END) {
            if (request.head->value)
                stay_with_ranks(self, &ranks);
            _exit(EXIT_SUCCESS);
        }
        if (status == RANKRUN_OK && (request.head->kind != MESSAGE_FORK || request.fds.count != FORK_FD_COUNT))
            status = protocol_mismatch();
        if (status != RANKRUN_OK)
            give_up(self, status);
        pid_t pid = fork();
        if (pid < 0)
            give_up(self, error_system("cannot fork local rank %d", request.head->value));
        if (pid == 0) {
            become_rank(self, &request);
            return;
        }
        tell(self, MESSAGE_FORKED, pid);
        status = array_append(&ranks, &(forked_rank){.pid = pid}, sizeof(forked_rank));
        if (status != RANKRUN_OK)
            give_up(self, status);
    }
}

static void serve_attempts(template_state *self)
{
    for (ssize_t size; (size = socket_next_size(self->socket_fd, 0)) != 0;) {
        if (size < 0)
            give_up(self, error_system("the template cannot hear from the launcher"));
        pid_t intermediate = fork();
        if (intermediate < 0)
            give_up(self, error_system("cannot fork the ranks"));
        if (intermediate == 0) {
            fork_ranks(self);
            return;
        }
        int status = 0;
        if (TEMP_FAILURE_RETRY(waitpid(intermediate, &status, 0)) < 0 || status != 0)
            give_up(self, error_set(RANKRUN_E_SYSTEM, "the process that forks the ranks was killed"));
        tell(self, MESSAGE_FORKS_DONE, threads_count(getpid()));
    }
    _exit(EXIT_SUCCESS);
}

rankrun_status template_serve(void)
{
    launcher_link link;
    rankrun_status status = link_read(&link);
    if (status != RANKRUN_OK)
        return status;
    if (link.role == ROLE_NONE || link.role == ROLE_RANK)
        return error_set(RANKRUN_E_INVALID, "rankrun did not start this process as a template");

    fflush(NULL);
    openmp_end_workers();
    template_state self = {.socket_fd = link.socket_fd};
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &self.mask);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &self.on_child);
    if (cuda_is_initialised())
        give_up(&self, error_set(RANKRUN_E_INVALID,
                                 "the program initialised CUDA before it forked its ranks, which then could not use "
                                 "it; make no CUDA call before rankrun_init() or in a preloaded module, or use "
                                 "--start-method spawn"));
    tell(&self, MESSAGE_READY, getpid());
    serve_attempts(&self);
    return RANKRUN_OK;
}

/* The fork server of a native program. It runs before the program's own constructors, and after the library's. */
__attribute__((constructor(102))) static void fork_at_load(int argc, char **argv)
{
    launcher_link link;
    if (!template_is_pending(ROLE_FORK_AT_LOAD) || template_serve() != RANKRUN_OK || link_read(&link) != RANKRUN_OK)
        return;
    for (int i = 1; i < argc; i++) {
        if (strstr(argv[i], LOCAL_RANK_MACRO) && !(argv[i] = argument_expand(argv[i], link.local_rank)))
            _exit(EXIT_LAUNCHER_FAILED);
    }
}
