/* A rank's end of its control socket. */
#include "job/control.h"

#include <sys/socket.h>

#include "base/scoped.h"

void control_open(control *self, int fd)
{
    *self = (control){.has_launcher = fd >= 0, .fd = fd, .lock = PTHREAD_MUTEX_INITIALIZER};
    for (int i = 0; i < MAX_INBOXES; i++)
        self->inbox_fds[i] = -1;
}

void control_close(control *self)
{
    for (int i = 0; i < MAX_INBOXES; i++)
        fd_close(&self->inbox_fds[i]);
}

void control_tell(control *self, message_kind kind)
{
    message_head news = message_head_of(kind, 0);
    if (self->has_launcher)
        message_send(self->fd, &news, sizeof news, NULL, 0);
}

/* Reads up to the answer to the last request, keeping the inboxes on the way. An answer that an earlier call gave up
 * on is skipped. With MSG_DONTWAIT it reads until nothing is left. */
static rankrun_status read_messages(control *self, int flags, letter *answer)
{
    for (;; letter_close(answer)) {
        rankrun_status status = letter_take(self->fd, flags, answer);
        if (status != RANKRUN_OK || !answer->head)
            return status;
        int32_t index = answer->head->value;
        if (answer->head->kind == MESSAGE_INBOX) {
            bool is_new = index >= 0 && index < MAX_INBOXES && self->inbox_fds[index] < 0;
            status = is_new ? letter_take_fd(answer, &self->inbox_fds[index]) : protocol_mismatch();
            if (status != RANKRUN_OK)
                return status;
        } else if (answer->head->serial == self->serial && !(flags & MSG_DONTWAIT)) {
            return RANKRUN_OK;
        }
    }
}

rankrun_status control_ask(control *self, message_kind kind, int32_t value, letter *answer)
{
    *answer = (letter){0};
    message_head request = message_head_of(kind, value);
    pthread_mutex_lock(&self->lock);
    request.serial = ++self->serial;
    rankrun_status status = message_send(self->fd, &request, sizeof request, NULL, 0)
                                ? read_messages(self, 0, answer)
                                : error_system("cannot reach the launcher");
    pthread_mutex_unlock(&self->lock);
    if (status != RANKRUN_OK)
        return status;
    if (answer->head && answer->head->kind == MESSAGE_ERROR)
        return protocol_take_error(answer->head, answer->size_bytes);
    return answer->head && (answer->head->kind == kind || answer->head->kind == MESSAGE_BUSY) ? RANKRUN_OK
                                                                                              : protocol_mismatch();
}

static rankrun_status open_own_inbox(control *self, int *fd)
{
    int ends[2];
    if (!message_socket_pair(ends))
        return error_system("cannot create an inbox");
    pthread_mutex_lock(&self->lock);
    self->inbox_fds[0] = ends[0];
    pthread_mutex_unlock(&self->lock);
    *fd = ends[1];
    return RANKRUN_OK;
}

rankrun_status control_open_outbox(control *self, int local_peer, int *fd)
{
    *fd = -1;
    if (!self->has_launcher)
        return open_own_inbox(self, fd);
    scoped(letter_close) letter answer;
    rankrun_status status = control_ask(self, MESSAGE_OUTBOX, local_peer, &answer);
    return status != RANKRUN_OK || answer.head->kind == MESSAGE_BUSY ? status : letter_take_fd(&answer, fd);
}

rankrun_status control_collect_inboxes(control *self)
{
    if (!self->has_launcher)
        return RANKRUN_OK;
    scoped(letter_close) letter other;
    pthread_mutex_lock(&self->lock);
    rankrun_status status = read_messages(self, MSG_DONTWAIT, &other);
    pthread_mutex_unlock(&self->lock);
    return status;
}

int control_inbox(control *self, int index)
{
    pthread_mutex_lock(&self->lock);
    int fd = self->inbox_fds[index];
    pthread_mutex_unlock(&self->lock);
    return fd;
}
