/* Keeps queued bundles until their receivers ask for them. */
#include "server/spool.h"

#include <string.h>
#include <sys/socket.h>

#include "launcher_api/base.h"
#include "process/child.h"

typedef struct spool_entry {
    struct spool_entry *next;
    message_head *message;
    size_t size_bytes;
    size_t fd_count;
    int fds[];
} spool_entry;

struct spool_queue {
    spool_entry *first, **end; /* in order of arrival */
    const int *socket_fd;
};

static void remove_entry(spool_queue *queue, spool_entry **link)
{
    spool_entry *entry = *link;
    *link = entry->next;
    if (!entry->next)
        queue->end = link;
    for (size_t i = 0; i < entry->fd_count; i++)
        close(entry->fds[i]);
    free(entry->message);
    free(entry);
}

rankrun_status spool_add(spool *self, const control_block *shared, int local_receiver, const int *socket_fd,
                         const message_head *head, size_t size_bytes, fd_list *fds)
{
    if (!self->queues) {
        self->queues = calloc((size_t)shared->shape.local_size, sizeof *self->queues);
        if (!self->queues)
            return error_no_memory();
        self->queue_count = shared->shape.local_size;
    }
    message_head *copy = malloc(size_bytes);
    spool_entry *entry = copy ? malloc(sizeof *entry + fds->count * sizeof *entry->fds) : NULL;
    if (!entry) {
        free(copy);
        return error_no_memory();
    }
    memcpy(copy, head, size_bytes);
    *entry = (spool_entry){.message = copy, .size_bytes = size_bytes, .fd_count = fds->count};
    for (size_t i = 0; i < fds->count; i++)
        entry->fds[i] = fd_take(&fds->fds[i]);

    spool_queue *queue = &self->queues[local_receiver];
    *(queue->first ? queue->end : &queue->first) = entry;
    queue->end = &entry->next;
    queue->socket_fd = socket_fd;
    return RANKRUN_OK;
}

/* Returns whether the entry was sent. If that fails, the receiver asks again. */
static bool send_if_wanted(const control_block *shared, int local_receiver, int socket_fd, const spool_entry *entry)
{
    bundle_queue *pair = control_block_queue(shared, local_receiver, entry->message->value);
    if (atomic_load(&pair->fetch) != FETCH_ASKED || atomic_load(&pair->taken) != (uint8_t)entry->message->serial)
        return false;
    fd_list fds = {.count = entry->fd_count};
    memcpy(fds.fds, entry->fds, entry->fd_count * sizeof *entry->fds);
    bool sent = socket_send(socket_fd, entry->message, entry->size_bytes, &fds, MSG_DONTWAIT);
    if (!sent)
        atomic_store(&pair->fetch, FETCH_REFUSED);
    futex_event_notify(&shared->slots[local_receiver].mail);
    return sent;
}

void spool_deliver(spool *self, const control_block *shared, int local_receiver, int local_sender)
{
    if (!self->queues || atomic_load(&control_block_queue(shared, local_receiver, local_sender)->fetch) != FETCH_ASKED)
        return;
    spool_queue *queue = &self->queues[local_receiver];
    spool_entry **link = &queue->first;
    while (*link && (*link)->message->value != local_sender)
        link = &(*link)->next;
    if (*link && send_if_wanted(shared, local_receiver, *queue->socket_fd, *link))
        remove_entry(queue, link);
}

void spool_drop(spool *self, int local_receiver)
{
    spool_queue *queue = self->queues ? &self->queues[local_receiver] : NULL;
    while (queue && queue->first)
        remove_entry(queue, &queue->first);
}

/* A holder could never reach a rank that has not been started. */
static bool can_offload(const spool_queue *queue)
{
    return queue->first && *queue->socket_fd >= 0;
}

/* Returns whether any bundle is left. */
static bool serve_queue(spool_queue *queue, const control_block *shared, int local_receiver)
{
    if (!can_offload(queue))
        return false;
    bool is_gone = control_block_is_gone(shared, local_receiver);
    for (spool_entry **link = &queue->first; *link;) {
        if (is_gone || send_if_wanted(shared, local_receiver, *queue->socket_fd, *link))
            remove_entry(queue, link);
        else
            link = &(*link)->next;
    }
    return queue->first != NULL;
}

static _Noreturn void run_holder(spool *self, const control_block *shared)
{
    for (;;) {
        uint32_t seen = futex_event_read(&shared->header->fetches);
        bool has_any = false;
        for (int i = 0; i < self->queue_count; i++)
            has_any |= serve_queue(&self->queues[i], shared, i);
        if (!has_any)
            _exit(EXIT_SUCCESS);
        futex_event_wait(&shared->header->fetches, seen, NO_DEADLINE);
    }
}

/* Adds the descriptors that a holder needs for this queue. */
static rankrun_status list_descriptors(const spool_queue *queue, array *fds)
{
    rankrun_status status = array_append(fds, queue->socket_fd, sizeof(int));
    for (const spool_entry *entry = queue->first; entry; entry = entry->next) {
        for (size_t i = 0; status == RANKRUN_OK && i < entry->fd_count; i++)
            status = array_append(fds, &entry->fds[i], sizeof(int));
    }
    return status;
}

rankrun_status spool_offload(spool *self, const control_block *shared)
{
    scoped(array_free) array kept = {0};
    for (int i = 0; i < self->queue_count; i++) {
        if (can_offload(&self->queues[i]) && list_descriptors(&self->queues[i], &kept) != RANKRUN_OK)
            return error_no_memory();
    }
    if (kept.count == 0)
        return RANKRUN_OK;
    pid_t *holders = reallocarray(self->holders, self->holder_count + 1, sizeof *holders);
    if (!holders)
        return error_no_memory();
    self->holders = holders;
    pid_t pid = child_fork(kept.items, kept.count);
    if (pid == 0)
        run_holder(self, shared);
    if (pid < 0)
        return error_system("the launcher has as many descriptors as \"ulimit -Hn\" allows, and cannot start a process "
                            "to hold more");
    self->holders[self->holder_count++] = pid;
    for (int i = 0; i < self->queue_count; i++) {
        if (can_offload(&self->queues[i]))
            spool_drop(self, i);
    }
    return RANKRUN_OK;
}

bool spool_holder_exited(spool *self, pid_t pid)
{
    for (size_t i = 0; i < self->holder_count; i++) {
        if (self->holders[i] == pid) {
            self->holders[i] = self->holders[--self->holder_count];
            return true;
        }
    }
    return false;
}

void spool_close(spool *self)
{
    for (int i = 0; i < self->queue_count; i++)
        spool_drop(self, i);
    free(self->queues);
    free(self->holders);
    *self = (spool){0};
}
