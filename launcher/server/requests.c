/* One handler for each kind of message from a rank. To add a request, give it a number in ipc/protocol.h, write its
 * handler here, and add a row to the table at the end. */
#include "server/requests.h"

#include <string.h>
#include <sys/socket.h>

#include "io/say.h"
#include "launcher_api/ipc.h"
#include "process/child.h"
#include "server/upload_proxy.h"

enum {
    SPARE_FDS = 16 /* that the spool and the published bundles leave for the supervisor's other work */
};

static bool is_local_rank(const server *self, int32_t value)
{
    return value >= 0 && value < self->rank_count;
}

static int global_rank(const connection *from)
{
    return control_block_global_rank(from->server->shared, from->local_rank);
}

/* Descriptors are numbered from the lowest that is free, so the last to arrive tells how many are in use. */
static bool is_short_of_descriptors(const fd_list *received)
{
    return received->count > 0 && (uint64_t)received->fds[received->count - 1] + SPARE_FDS >= descriptor_limit();
}

void request_release_bundles(connection *from)
{
    store_release_all(from->server->bundles, from->local_rank);
    spool_drop(&from->server->spool, from->local_rank);
    connection_close_inbox(from, from->server->shared);
}

void request_lose_bundle(const connection *sender)
{
    error_prefix("cannot keep the bundles that rank %d has sent", global_rank(sender));
    sender->server->on_failure(sender->server->context);
}

static rankrun_status answer_with(const request *asked, int32_t value)
{
    message_head answer = message_head_of(asked->head->kind, value);
    bool is_sent = socket_send(asked->from->control.fd, &answer, sizeof answer, NULL, MSG_DONTWAIT);
    return is_sent ? RANKRUN_OK : error_system("the launcher cannot answer");
}

static rankrun_status answer_busy(const request *asked)
{
    message_head busy = message_head_of(MESSAGE_BUSY, asked->head->value);
    busy.serial = asked->head->kind;
    connection_send(asked->from, &busy, sizeof busy);
    return RANKRUN_OK;
}

/* Follows the sending of an answer that has descriptors. If there was no room for them, the rank asks again. */
static rankrun_status check_answer(const request *asked, bool is_sent)
{
    if (is_sent)
        return RANKRUN_OK;
    if (errno == ETOOMANYREFS || errno == EAGAIN)
        return answer_busy(asked);
    return error_system("the launcher, which is bound by the hard limit, cannot answer");
}

static rankrun_status send_manifest(const request *asked, const store_entry *entry, message_head head)
{
    connection *from = asked->from;
    if (asked->head->value & RANK_UPLOADS || !store_needs_upload(entry, from->local_rank))
        return check_answer(asked, store_send(entry, from->local_rank, from->control.fd, head));
    rankrun_status status = gpu_owner_start(asked->server->gpu);
    return status == RANKRUN_OK ? check_answer(asked, upload_proxy_start(from, entry, head)) : status;
}

static rankrun_status send_model(const request *asked)
{
    const store_entry *model = store_find(asked->server->bundles, STORE_MODEL);
    if (!model || !store_can_send(model, asked->from->local_rank))
        return protocol_mismatch();
    return send_manifest(asked, model, *asked->head);
}

static rankrun_status release(const request *asked, const char *name)
{
    store_entry *entry = store_find(asked->server->bundles, name);
    if (entry)
        store_release(entry, asked->from->local_rank);
    return RANKRUN_OK;
}

static rankrun_status release_model(const request *asked)
{
    upload_proxy_release(asked->from, MESSAGE_MODEL);
    return release(asked, STORE_MODEL);
}

static rankrun_status publish(const request *asked)
{
    server *self = asked->server;
    if (is_short_of_descriptors(asked->fds))
        return error_set(RANKRUN_E_LIMIT, "the launcher has no descriptors left for another bundle; have every rank "
                                          "look up those that it holds, or raise the limit with \"ulimit -Hn\"");
    store_entry *entry;
    rankrun_status status = publications_add(self->published, asked->head, asked->size_bytes, asked->fds, &entry);
    if (status != RANKRUN_OK)
        return status;
    for (int i = 0; i < self->rank_count; i++) {
        if (control_block_is_gone(self->shared, i))
            store_release(entry, i);
    }
    control_block_announce_publication(self->shared);
    return answer_with(asked, asked->head->value);
}

static rankrun_status send_published(const request *asked)
{
    const connection *from = asked->from;
    const char *name = protocol_read_name(asked->head, asked->size_bytes);
    if (!name)
        return protocol_mismatch();
    const publications *published = asked->server->published;
    const publication *found = publications_find(published, name);
    if (!found && !publications_is_spent(published, name))
        return answer_with(asked, LOOKUP_ABSENT);
    if (found && found->failure.head.value != RANKRUN_OK)
        return protocol_take_error(&found->failure, sizeof found->failure);
    if (!found || store_was_released(found->entry, from->local_rank))
        return error_set(RANKRUN_E_INVALID, "this rank has looked %s up before; keep the bundle while it is needed",
                         text_quote(name).text);
    if (!store_can_send(found->entry, from->local_rank))
        return answer_with(asked, LOOKUP_LOADING);
    message_head head = message_head_of(MESSAGE_LOOKUP, LOOKUP_FOUND);
    /* In a job with a model, a pattern that matches only this bundle would be refused. */
    head.serial = !(found->request->value & RANKRUN_NO_JOB_POLICIES) && !store_find(published->bundles, STORE_MODEL);
    return send_manifest(asked, found->entry, head);
}

static rankrun_status release_published(const request *asked)
{
    const char *name = protocol_read_name(asked->head, asked->size_bytes);
    upload_proxy_release(asked->from, MESSAGE_LOOKUP);
    return name ? release(asked, name) : protocol_mismatch();
}

/* Only local rank 0 writes `common`, and every rank reads it. */
static rankrun_status send_buffers(const request *asked, keeper_grant grant)
{
    int local_rank = asked->from->local_rank;
    bool is_keep = asked->head->kind == MESSAGE_KEEP;
    if (grant.result != KEEP_BUFFERS)
        return answer_with(asked, (int32_t)grant.result);
    keep_message answer = {message_head_of(asked->head->kind, KEEP_BUFFERS),
                           .other_world_size = grant.step->other_world_size};
    answer.head.serial = (uint64_t)(is_keep ? grant.index : grant.step->number);
    fd_list fds = {.count = 0};
    for (state_part part = is_keep && local_rank != 0 ? PART_OWN : PART_COMMON; part < PART_COUNT; part++) {
        const step_buffer *buffer = step_buffer_of(grant.step, part, local_rank);
        answer.size_bytes[part] = buffer->size_bytes;
        if (buffer->size_bytes > 0)
            fds.fds[fds.count++] = buffer->fd;
    }
    return check_answer(asked, socket_send(asked->from->control.fd, &answer, sizeof answer, &fds, MSG_DONTWAIT));
}

static rankrun_status begin_keep(const request *asked)
{
    if (asked->size_bytes != sizeof(keep_message) || asked->head->serial > INT64_MAX)
        return protocol_mismatch();
    keeper_grant grant;
    rankrun_status status =
        keeper_begin_keep(asked->server->keeper, asked->from->local_rank, (const keep_message *)asked->head, &grant);
    return status == RANKRUN_OK ? send_buffers(asked, grant) : status;
}

static rankrun_status finish_keep(const request *asked)
{
    rankrun_status status = keeper_finish_keep(asked->server->keeper, asked->from->local_rank);
    return status == RANKRUN_OK ? answer_with(asked, 0) : status;
}

static rankrun_status restore(const request *asked)
{
    keeper_grant grant;
    rankrun_status status = keeper_restore(asked->server->keeper, asked->from->local_rank, &grant);
    return status == RANKRUN_OK ? send_buffers(asked, grant) : status;
}

/* Whatever goes wrong, the sender is told MESSAGE_BUSY, and uses the spool. */
static rankrun_status send_outbox(const request *asked)
{
    server *self = asked->server;
    int32_t index = asked->head->value;
    connection *receiver = is_local_rank(self, index) ? &self->connections[index] : NULL;
    bool is_sent = receiver && receiver->control.fd >= 0 && !control_block_is_gone(self->shared, index) &&
                   connection_open_inbox(receiver, self->shared) &&
                   connection_send_fd(asked->from, *asked->head, receiver->inbox_write_fd);
    return is_sent ? RANKRUN_OK : answer_busy(asked);
}

static rankrun_status send_allocator(const request *asked)
{
    gpu_owner *owner = asked->server->gpu;
    rankrun_status status = gpu_owner_start(owner);
    if (status != RANKRUN_OK)
        return status;
    return check_answer(asked, connection_send_fd(asked->from, *asked->head, owner->allocator_fd));
}

static rankrun_status spool_bundle(const request *asked)
{
    server *self = asked->server;
    fd_list *fds = asked->fds;
    int sender = asked->from->local_rank, receiver = asked->head->value;
    atomic_fetch_sub(&self->shared->header->spooling, (int32_t)fds->count);
    atomic_store(&self->shared->slots[sender].is_spooling, false);
    if (!is_local_rank(self, receiver) || control_block_is_gone(self->shared, receiver) || fds->count == 0)
        return RANKRUN_OK;
    asked->head->kind = MESSAGE_BUNDLE;
    asked->head->value = sender;
    bool is_full = is_short_of_descriptors(fds);
    rankrun_status status = spool_add(&self->spool, self->shared, receiver, &self->connections[receiver].control.fd,
                                      asked->head, asked->size_bytes, fds);
    spool_deliver(&self->spool, self->shared, receiver, sender);
    if (status != RANKRUN_OK || (is_full && spool_offload(&self->spool, self->shared) != RANKRUN_OK))
        request_lose_bundle(asked->from);
    return RANKRUN_OK;
}

static rankrun_status fetch_bundle(const request *asked)
{
    server *self = asked->server;
    if (!is_local_rank(self, asked->head->value))
        return protocol_mismatch();
    spool_deliver(&self->spool, self->shared, asked->from->local_rank, asked->head->value);
    return RANKRUN_OK;
}

static rankrun_status note_finalized(const request *asked)
{
    request_release_bundles(asked->from);
    return RANKRUN_OK;
}

static rankrun_status note_fault(const request *asked)
{
    fault_message **kept = asked->head->kind == MESSAGE_FAULT ? &asked->from->fault : &asked->from->gpu_readonly;
    if (asked->size_bytes != sizeof **kept)
        return protocol_mismatch();
    if (!*kept)
        *kept = malloc(sizeof **kept);
    if (*kept) {
        memcpy(*kept, asked->head, sizeof **kept);
        (*kept)->name.text[sizeof(*kept)->name.text - 1] = '\0';
    }
    return RANKRUN_OK;
}

static rankrun_status watch_lifeline(const request *asked)
{
    watch *lifeline = &asked->from->lifeline;
    if (asked->fds->count != 1)
        return protocol_mismatch();
    loop_drop(asked->server->loop, lifeline);
    lifeline->fd = fd_take(&asked->fds->fds[0]);
    loop_watch(asked->server->loop, lifeline, EPOLLIN);
    return RANKRUN_OK;
}

static rankrun_status warn_of_stall(const request *asked)
{
    if (!asked->server->has_warned_of_stall)
        say(SAY_ERROR, "rank %d is waiting to send or receive: " IN_FLIGHT_ADVICE, global_rank(asked->from));
    asked->server->has_warned_of_stall = true;
    return RANKRUN_OK;
}

static rankrun_status warn_of_binding(const request *asked)
{
    child_warn_of_binding((binding_refusal){.memory_errno = asked->head->value});
    return RANKRUN_OK;
}

static rankrun_status warn_of_failed_start(const request *asked)
{
    say(SAY_ERROR, "local rank %d cannot wait for its start: %s", asked->from->local_rank,
        strerror(asked->head->value));
    return RANKRUN_OK;
}

/* A handler sends its own answer, if there is one. An error that it returns is sent to the rank. */
static rankrun_status (*const handlers[])(const request *asked) = {
    [MESSAGE_MODEL] = send_model,         [MESSAGE_MODEL_TAKEN] = release_model,
    [MESSAGE_OUTBOX] = send_outbox,       [MESSAGE_ALLOCATOR] = send_allocator,
    [MESSAGE_SPOOL] = spool_bundle,       [MESSAGE_FETCH] = fetch_bundle,
    [MESSAGE_FINALIZED] = note_finalized, [MESSAGE_FAULT] = note_fault,
    [MESSAGE_LIFELINE] = watch_lifeline,  [MESSAGE_STALLED] = warn_of_stall,
    [MESSAGE_UNBOUND] = warn_of_binding,  [MESSAGE_UNSTARTED] = warn_of_failed_start,
    [MESSAGE_PUBLISH] = publish,          [MESSAGE_LOOKUP] = send_published,
    [MESSAGE_TAKEN] = release_published,  [MESSAGE_KEEP] = begin_keep,
    [MESSAGE_KEPT] = finish_keep,         [MESSAGE_RESTORE] = restore,
    [MESSAGE_GPU_READONLY] = note_fault,
};

void request_handle(const request *asked)
{
    uint16_t kind = asked->head->kind;
    rankrun_status status = kind < COUNT_OF(handlers) && handlers[kind] ? handlers[kind](asked) : protocol_mismatch();
    if (status != RANKRUN_OK)
        connection_refuse(asked->from, kind, status);
}
