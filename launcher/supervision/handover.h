/* Carries the bundles that were published for reuse from one supervisor to the next, in a job with a rendezvous. The
 * process that forks the supervisors holds them in between, as the requests that would publish them again. */
#pragma once

#include "store/publications.h"

/* All zeros holds none. */
typedef struct {
    array requests; /* of message */
} handover;

/* In a supervisor that is ending: sends them to its parent. */
void handover_save(const publications *published, int socket_fd);

/* In the parent: keeps a message that handover_save() sent, and takes its descriptors. */
void handover_add(handover *self, const void *request, size_t size_bytes, fd_list *fds);

/* In the next supervisor: publishes them all, or else none. */
void handover_restore(handover *self, publications *published);

void handover_close(handover *self);
