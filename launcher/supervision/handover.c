/* Keeps published bundles between supervisors. Losing them costs only time, since the ranks then publish them again. */
#include "supervision/handover.h"

#include <string.h>

#include "io/say.h"

static void warn_of_loss(void)
{
    say(SAY_NOTICE, "what was loaded for reuse cannot be kept: %s", rankrun_last_error());
}

void handover_save(const publications *published, int socket_fd)
{
    if (publications_hand_over(published, socket_fd) != RANKRUN_OK)
        warn_of_loss();
}

void handover_add(handover *self, const void *request, size_t size_bytes, fd_list *fds)
{
    message_head *copy = malloc(size_bytes);
    message *added = copy ? array_extend(&self->requests, 1, sizeof *added) : NULL;
    if (!added) {
        free(copy);
        error_format("out of memory");
        warn_of_loss();
        return;
    }
    *added = (message){memcpy(copy, request, size_bytes), size_bytes, *fds};
    fds->count = 0;
}

void handover_restore(handover *self, publications *published)
{
    message *requests = self->requests.items;
    rankrun_status status = RANKRUN_OK;
    store_entry *added;
    for (size_t i = 0; i < self->requests.count && status == RANKRUN_OK; i++)
        status = publications_add(published, requests[i].head, requests[i].size_bytes, &requests[i].fds, &added);
    if (status != RANKRUN_OK) {
        warn_of_loss();
        publications_close(published);
    }
    handover_close(self);
}

void handover_close(handover *self)
{
    message *requests = self->requests.items;
    for (size_t i = 0; i < self->requests.count; i++)
        message_close(&requests[i]);
    array_free(&self->requests);
}
