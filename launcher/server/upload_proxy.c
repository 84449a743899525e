/* Forks an upload proxy, and does its work. */
#include "server/upload_proxy.h"

#include <signal.h>

#include "launcher_api/tensors.h"
#include "process/child.h"

static rankrun_status upload_groups(const connection *rank, manifest *answer)
{
    rank_activity *activity = &rank->server->shared->activities[rank->local_rank];
    scoped(table_free) table tensors = {0};
    rankrun_status status = table_import(answer->table_fd, &tensors);
    for (size_t group = 0; status == RANKRUN_OK && group < answer->grant_count; group++)
        status = upload_group(&tensors, answer, group, activity, NULL);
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

rankrun_status upload_proxy_start(connection *rank, message_kind kind, int manifest_fd)
{
    gpu_owner *owner = rank->server->gpu;
    rankrun_status status = gpu_owner_start(owner);
    if (status != RANKRUN_OK)
        return status;
    int kept[] = {manifest_fd, rank->control.fd, owner->allocator_fd};
    pid_t pid = child_fork(kept, COUNT_OF(kept));
    if (pid == 0) {
        gpu_owner_use(&owner->allocator_fd);
        status = pass_on(rank, manifest_fd);
        if (status != RANKRUN_OK)
            connection_refuse(rank, (uint16_t)kind, status);
        futex_event_notify(&rank->server->shared->slots[rank->local_rank].mail);
        _exit(EXIT_SUCCESS);
    }
    if (pid < 0)
        return error_system("cannot start a process to upload for this rank");
    rank->proxy_pids[kind == MESSAGE_LOOKUP] = pid;
    return RANKRUN_OK;
}

bool upload_proxy_exited(server *self, pid_t pid)
{
    for (connection *rank = self->connections; rank < self->connections + self->rank_count; rank++) {
        for (size_t i = 0; i < COUNT_OF(rank->proxy_pids); i++) {
            if (rank->proxy_pids[i] == pid) {
                rank->proxy_pids[i] = 0;
                return true;
            }
        }
    }
    return false;
}

void upload_proxy_cancel(connection *rank)
{
    for (size_t i = 0; i < COUNT_OF(rank->proxy_pids); i++) {
        if (child_is_ours(rank->proxy_pids[i]))
            kill(rank->proxy_pids[i], SIGKILL);
        rank->proxy_pids[i] = 0;
    }
}
