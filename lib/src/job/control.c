/* A rank's end of its control socket. */
#include "job/control.h"

#include <sys/socket.h>

#include "base/scoped.h"

struct unclaimed_message {
    unclaimed_message *next;
    message content;
};

void control_open(control *self, int fd)
{
    *self = (control){.has_launcher = fd >= 0, .fd = fd, .lock = PTHREAD_MUTEX_INITIALIZER};
}

void control_close(control *self)
{
    while (self->unclaimed) {
        unclaimed_message *unwanted = self->unclaimed;
        self->unclaimed = unwanted->next;
        message_close(&unwanted->content);
        free(unwanted);
    }
    while (self->has_launcher && socket_discard(self->fd))
        continue;
}

void control_send(control *self, const message *notice)
{
    if (self->has_launcher)
        socket_send(self->fd, notice->head, notice->size_bytes, NULL, 0);
}

void control_tell(control *self, message_kind kind)
{
    control_send(self, MESSAGE_OF(kind, 0));
}

static rankrun_status try_send(control *self, const message *sent, bool *is_sent)
{
    *is_sent = socket_send(self->fd, sent->head, sent->size_bytes, &sent->fds, MSG_DONTWAIT);
    return *is_sent || errno == EAGAIN ? RANKRUN_OK : error_system("cannot reach the launcher");
}

rankrun_status control_try_tell(control *self, message_kind kind, int32_t value, bool *is_sent)
{
    return try_send(self, MESSAGE_OF(kind, value), is_sent);
}

static bool is_about(const message_head *head, message_kind kind)
{
    bool is_refusal = head->kind == MESSAGE_BUSY || head->kind == MESSAGE_ERROR;
    return (is_refusal ? head->serial : head->kind) == kind;
}

/* Under the lock. */
static rankrun_status take_message(control *self, message_kind kind, message *result)
{
    result->head = NULL;
    result->fds.count = 0;
    for (unclaimed_message **link = &self->unclaimed; self->has_launcher; link = &(*link)->next) {
        if (!*link) {
            scoped_free unclaimed_message *next = calloc(1, sizeof *next);
            if (!next)
                return error_no_memory();
            rankrun_status status = message_take(self->fd, MSG_DONTWAIT, &next->content);
            if (status != RANKRUN_OK || !next->content.head) {
                message_close(&next->content);
                return status;
            }
            *link = memory_take(&next);
        }
        unclaimed_message *found = *link;
        if (is_about(found->content.head, kind)) {
            *link = found->next;
            *result = found->content;
            free(found);
            break;
        }
    }
    return RANKRUN_OK;
}

rankrun_status control_take(control *self, message_kind kind, message *result)
{
    pthread_mutex_lock(&self->lock);
    rankrun_status status = take_message(self, kind, result);
    pthread_mutex_unlock(&self->lock);
    return status;
}

/* At the kernel's cap on descriptors in flight, the request is answered as the launcher answers one at that cap. */
static rankrun_status make_request(control *self, const message *request, message *answer)
{
    rankrun_status status = try_send(self, request, &self->is_unanswered[request->head->kind]);
    if (status == RANKRUN_OK || errno != ETOOMANYREFS)
        return status;
    answer->head = malloc(sizeof *answer->head);
    if (!answer->head)
        return error_no_memory();
    *answer->head = message_head_of(MESSAGE_BUSY, request->head->value);
    answer->size_bytes = sizeof *answer->head;
    return RANKRUN_OK;
}

rankrun_status control_ask(control *self, const message *request, message *answer)
{
    message_kind kind = request->head->kind;
    pthread_mutex_lock(&self->lock);
    rankrun_status status = take_message(self, kind, answer);
    if (status == RANKRUN_OK && answer->head) {
        if (self->is_abandoned[kind])
            message_close(answer);
        self->is_unanswered[kind] = self->is_abandoned[kind] = false;
    }
    if (status == RANKRUN_OK && !answer->head && !self->is_unanswered[kind])
        status = make_request(self, request, answer);
    pthread_mutex_unlock(&self->lock);
    if (status == RANKRUN_OK && answer->head && answer->head->kind == MESSAGE_ERROR)
        return protocol_take_error(answer->head, answer->size_bytes);
    return status;
}

void control_abandon(control *self, message_kind kind)
{
    pthread_mutex_lock(&self->lock);
    self->is_abandoned[kind] = self->is_unanswered[kind];
    pthread_mutex_unlock(&self->lock);
}
