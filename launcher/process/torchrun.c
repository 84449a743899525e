/* Starts torchrun, and speaks with its worker. */
#include "process/torchrun.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "io/say.h"
#include "launcher_api/ipc.h"
#include "placement/engine.h"
#include "plan/launch_torchrun.h"
#include "process/child.h"
#include "process/installation.h"
#include "process/python.h"

enum {
    TAIL_BYTES = 2048,
    TAIL_LINES = 3
};

void torchrun_check(const cluster *place, faults *found)
{
    if (!place->rendezvous.backend || python_has_package(installation_python(), environ, "torch"))
        return;
    faults_add(found, NO_ORIGIN,
               "this job needs torchrun's rendezvous, and %s has no torch; install it, name another interpreter in "
               "PYTHON_EXEC, or %s",
               text_quote(installation_python()).text,
               place->max_node_count > place->node_count ? "give --nnodes one number"
               : place->max_restarts > 0                 ? "do without --max-restarts"
                                                         : "give each node its --node-rank");
}

rankrun_status torchrun_start(torchrun *self, const config *settings, const cluster *place, const caller_state *caller)
{
    *self = (torchrun){.socket_fd = -1, .output_fd = -1};
    char own_path[PATH_MAX] = "";
    if (readlink("/proc/self/exe", own_path, sizeof own_path - 1) < 0)
        return error_system("cannot find the rankrun program, which torchrun must start");
    scoped(torchrun_command_free) torchrun_command command = {0};
    const char *worker[] = {own_path, TORCHRUN_WORKER_FLAG, NULL};
    rankrun_status status = torchrun_command_make(settings, place, installation_python(), worker, environ, &command);
    if (status != RANKRUN_OK)
        return status;
    int ends[2];
    if (!socket_pair(ends))
        return error_system("cannot create a socket for torchrun");
    self->socket_fd = ends[0];
    scoped_fd worker_end = ends[1];
    if (settings->verbosity < SAY_DETAIL && (self->output_fd = memfd_create("rankrun-torchrun", MFD_CLOEXEC)) < 0)
        return error_system("cannot create a file for torchrun's output");
    say(SAY_DETAIL, "running %s", command.text);

    /* A scheduler may send these to every process of the job. They are meant for the ranks, and would kill torchrun. */
    caller_state masked = *caller;
    sigaddset(&masked.mask, SIGUSR1);
    sigaddset(&masked.mask, SIGUSR2);
    int output_fd = self->output_fd >= 0 ? self->output_fd : STDERR_FILENO;
    child_program program = {.argv = command.argv,
                             .envp = command.env.entries,
                             .streams = {worker_end, output_fd, output_fd},
                             .kept_fds = {-1, -1},
                             .caller = &masked};
    child_start started;
    status = child_spawn(&program, &started);
    self->pid = status == RANKRUN_OK ? started.pid : 0;
    return status;
}

bool torchrun_accept(torchrun *self, cluster_round *round, int *worker_fd)
{
    scoped(fd_list_close) fd_list fds = {0};
    ssize_t size_bytes = socket_receive(self->socket_fd, round, sizeof *round, &fds, MSG_DONTWAIT);
    if (size_bytes == 0) /* torchrun is exiting */
        fd_close(&self->socket_fd);
    /* torchrun may have stopped this worker while the last attempt was ending. */
    char unused;
    if (size_bytes != sizeof *round || fds.count != 1 || recv(fds.fds[0], &unused, 1, MSG_DONTWAIT) == 0)
        return false;
    *worker_fd = fd_take(&fds.fds[0]);
    return true;
}

/* Python's traceback ends with the cause. */
static void say_last_lines(int fd)
{
    char tail[TAIL_BYTES + 1];
    off_t end = lseek(fd, 0, SEEK_END);
    ssize_t length = pread(fd, tail, TAIL_BYTES, end > TAIL_BYTES ? end - TAIL_BYTES : 0);
    while (length > 0 && tail[length - 1] == '\n')
        length--;
    if (length <= 0)
        return;
    tail[length] = '\0';
    char *start = tail + length;
    for (int lines = 0; start > tail && (start[-1] != '\n' || ++lines < TAIL_LINES);)
        start--;
    say(SAY_ERROR, "its last lines, of which -v shows all:");
    while (start)
        say(SAY_ERROR, "  | %s", strsep(&start, "\n"));
}

phrase torchrun_say_failure(const torchrun *self)
{
    phrase summary;
    snprintf(summary.text, sizeof summary.text, "torchrun, which holds the rendezvous, %.100s before the job was done",
             child_ending_text(self->wait_status).text);
    say(SAY_ERROR, "%s", summary.text);
    if (self->output_fd >= 0)
        say_last_lines(self->output_fd);
    return summary;
}

void torchrun_close(torchrun *self)
{
    fd_close(&self->socket_fd);
    fd_close(&self->output_fd);
}

static rankrun_status report_round(int *socket_fd)
{
    cluster_round round;
    rankrun_status status = engine_read_round(environ, &round);
    if (status != RANKRUN_OK)
        return status;
    int ends[2];
    if (!socket_pair(ends))
        return error_system("cannot create a socket");
    scoped(fd_list_close) fd_list other_end = {{ends[1]}, 1};
    *socket_fd = ends[0];
    if (!socket_send(STDIN_FILENO, &round, sizeof round, &other_end, 0))
        return error_system("cannot reach the rankrun that started torchrun");
    return RANKRUN_OK;
}

static int worker_socket_fd = -1;

/* The launcher sees the end of the stream, and lets the worker go by closing its own end. */
static void pass_stop_on(int signal_number)
{
    (void)signal_number;
    if (shutdown(worker_socket_fd, SHUT_WR) < 0)
        _exit(EXIT_LAUNCHER_FAILED);
}

int torchrun_worker_run(void)
{
    signal(SIGTERM, pass_stop_on);
    if (report_round(&worker_socket_fd) != RANKRUN_OK) {
        say(SAY_ERROR, "%s is for rankrun's own use: %s", TORCHRUN_WORKER_FLAG, rankrun_last_error());
        return EXIT_LAUNCHER_FAILED;
    }
    unsigned char exit_status;
    return socket_receive(worker_socket_fd, &exit_status, sizeof exit_status, NULL, 0) > 0 ? exit_status
                                                                                           : EXIT_LAUNCHER_FAILED;
}
