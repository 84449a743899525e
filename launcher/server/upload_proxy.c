/* Forks an upload proxy, and does its work. */
#include "server/upload_proxy.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>

#include "launcher_api/tensors.h"
#include "process/child.h"

enum {
    LONGEST_COPY_MS = 30000 /* a rank that fails to make its copy does not say so, and must not hold the others up */
};

static upload_proxy *proxy_for(connection *rank, message_kind kind)
{
    return &rank->proxies[kind == MESSAGE_LOOKUP];
}

/* The turn lasts until this process exits. */
static rankrun_status wait_for_turn(const connection *rank)
{
    const server *self = rank->server;
    int ordinal = plan_class_of(self->published->plan, rank->local_rank)->ordinal;
    struct flock turn = {.l_type = F_WRLCK, .l_start = ordinal, .l_len = 1};
    return TEMP_FAILURE_RETRY(fcntl(self->proxy_lock_fd, F_SETLKW, &turn)) == 0 ? RANKRUN_OK
                                                                                : error_system("cannot wait to upload");
}

static rankrun_status upload_groups(const connection *rank, manifest *answer)
{
    rank_activity *activity = &rank->server->shared->activities[rank->local_rank];
    scoped(table_free) table tensors = {0};
    rankrun_status status = table_import(answer->table_fd, &tensors);
    if (status == RANKRUN_OK)
        status = wait_for_turn(rank);
    for (size_t group = 0; status == RANKRUN_OK && group < answer->grant_count; group++) {
        activity_beat(activity);
        status = upload_group(&tensors, answer, group, activity, NULL);
    }
    return status;
}

static rankrun_status pass_on(const connection *rank, int manifest_fd)
{
    scoped(message_close) message received;
    scoped(manifest_close) manifest answer = MANIFEST_EMPTY;
    rankrun_status status = message_take(manifest_fd, 0, &received);
    if (status == RANKRUN_OK)
        status = manifest_parse(&received, &answer);
    if (status == RANKRUN_OK)
        status = upload_groups(rank, &answer);
    in_flight_wait wait = {0};
    while (status == RANKRUN_OK && !manifest_send(&answer, rank->control.fd, *received.head))
        status =
            errno == ETOOMANYREFS ? in_flight_sleep(&wait, NO_DEADLINE) : error_system("the launcher cannot answer");
    return status;
}

static void run_proxy(const connection *rank, uint16_t kind, int socket_fd)
{
    gpu_owner_use(&rank->server->gpu->allocator_fd);
    rankrun_status status = pass_on(rank, socket_fd);
    if (status != RANKRUN_OK) {
        connection_refuse(rank, kind, status);
        return;
    }
    connection_wake(rank);
    poll(&(struct pollfd){.fd = socket_fd, .events = POLLIN}, 1, LONGEST_COPY_MS);
}

bool upload_proxy_start(connection *rank, const store_entry *entry, message_head head)
{
    server *self = rank->server;
    if (self->proxy_lock_fd < 0)
        self->proxy_lock_fd = io_memfd("rankrun-proxy-lock", 0);
    int ends[2];
    if (self->proxy_lock_fd < 0 || !socket_pair(ends))
        return false;
    scoped_fd own_end = ends[0];
    scoped_fd proxy_end = ends[1];
    if (!store_send(entry, rank->local_rank, own_end, head))
        return false;
    int kept[] = {proxy_end, rank->control.fd, self->gpu->allocator_fd, self->proxy_lock_fd};
    pid_t pid = child_fork(kept, COUNT_OF(kept));
    if (pid == 0) {
        run_proxy(rank, head.kind, proxy_end);
        _exit(EXIT_SUCCESS);
    }
    if (pid < 0)
        return false;
    upload_proxy_release(rank, head.kind);
    *proxy_for(rank, head.kind) = (upload_proxy){pid, fd_take(&own_end)};
    return true;
}

void upload_proxy_release(connection *rank, message_kind kind)
{
    fd_close(&proxy_for(rank, kind)->socket_fd);
}

bool upload_proxy_exited(server *self, pid_t pid)
{
    for (connection *rank = self->connections; rank < self->connections + self->rank_count; rank++) {
        for (size_t i = 0; i < COUNT_OF(rank->proxies); i++) {
            if (rank->proxies[i].pid == pid) {
                rank->proxies[i].pid = 0;
                return true;
            }
        }
    }
    return false;
}

void upload_proxy_cancel(connection *rank)
{
    for (upload_proxy *each = rank->proxies; each < rank->proxies + COUNT_OF(rank->proxies); each++) {
        if (child_is_ours(each->pid))
            kill(each->pid, SIGKILL);
        each->pid = 0;
        fd_close(&each->socket_fd);
    }
}
