/* Opens a job's endpoint, and connects to one. */
#include "inspect/endpoint.h"

#include <stddef.h>
#include <string.h>
#include <sys/socket.h>

#include "io/json_text.h"
#include "process/procfs.h"

/* Containers may share the network, and so these names, and still each have their own pids. */
endpoint_address endpoint_address_of(pid_t launcher)
{
    process_info info = {0};
    procfs_read_process(launcher, &info);
    endpoint_address made = {.name.sun_family = AF_UNIX};
    int length = snprintf(made.name.sun_path + 1, sizeof made.name.sun_path - 1, "rankrun/%d/%lld", launcher,
                          (long long)info.start_ticks);
    made.size_bytes = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    return made;
}

static bool read_peer(int fd, struct ucred *peer)
{
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, peer, &(socklen_t){sizeof *peer}) == 0;
}

static bool may_ask(uid_t client, uid_t owner)
{
    errno = EACCES;
    return client == 0 || client == owner;
}

rankrun_status endpoint_open(endpoint *self, const command_setting *command)
{
    *self = (endpoint){-1, getpid(), clock_now_ns(), command};
    endpoint_address own = endpoint_address_of(self->launcher);
    scoped_fd fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&own.name, own.size_bytes) < 0 || listen(fd, SOMAXCONN) < 0)
        return error_system("cannot open the socket for --status and --stacks");
    self->fd = fd_take(&fd);
    return RANKRUN_OK;
}

int endpoint_accept(const endpoint *self)
{
    scoped_fd fd = accept4(self->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    struct ucred client;
    return fd >= 0 && read_peer(fd, &client) && may_ask(client.uid, geteuid()) ? fd_take(&fd) : -1;
}

json_t *endpoint_describe_job(const endpoint *self, const char *state)
{
    return json_pack("{si si so ss so}", "version", ENDPOINT_VERSION, "pid", self->launcher, "command",
                     json_words(self->command->argv), "state", state, "uptime_s",
                     json_seconds(clock_now_ns() - self->started_ns));
}

void endpoint_answer_without_ranks(const endpoint *self, const char *state)
{
    scoped_fd fd = endpoint_accept(self);
    if (fd < 0)
        return;
    json_t *answer = json_merge(endpoint_describe_job(self, state),
                                json_pack("{sn sn s[] s[]}", "attempt", "kept", "ranks", "stacks"));
    size_t size_bytes;
    scoped_free char *text = json_dump_line(answer, &size_bytes);
    json_decref(answer);
    if (text)
        send(fd, text, size_bytes, MSG_NOSIGNAL);
}

int endpoint_connect(pid_t launcher, int timeout_ms)
{
    endpoint_address theirs = endpoint_address_of(launcher);
    struct timeval limit = {timeout_ms / 1000, timeout_ms % 1000 * 1000L};
    struct ucred owner;
    scoped_fd fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) < 0 ||
        connect(fd, (struct sockaddr *)&theirs.name, theirs.size_bytes) < 0 || !read_peer(fd, &owner))
        return -1;
    if (owner.pid != launcher && owner.pid != getpid()) { /* some sandboxes give the caller's own credentials */
        errno = ECONNREFUSED;
        return -1;
    }
    return may_ask(geteuid(), owner.uid) ? fd_take(&fd) : -1;
}
