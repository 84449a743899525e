/* A bundle that a rank has published: what it sent, and the plan and the layout by which the ranks get it. */
#pragma once

#include "store/store.h"

/* The job that a bundle is published to. */
typedef struct {
    const plan *plan;
    const machine *host;
    bool may_restart; /* another attempt may follow this one */
} publication_job;

/* It points into itself, so it stays at one address. */
typedef struct publication {
    struct publication *next;
    message_head *request; /* its MESSAGE_PUBLISH, and the text after it */
    size_t request_bytes;
    const char *name;
    store_lifetime lifetime;
    store_entry *entry; /* once it has been added to the store */

    checkpoint source; /* the memory that the rank sent; all zeros once the store has its own */
    config settings;
    plan plan;
    layout layout;
    error_message failure; /* why it could not be loaded in this attempt, if its `head.value` is not RANKRUN_OK */
} publication;

/* Checks a MESSAGE_PUBLISH, takes its descriptors, and lays the bundle out for the job. */
rankrun_status publication_make(const publication_job *job, const message_head *request, size_t size_bytes,
                                fd_list *fds, publication **result);
void publication_free(publication *self);

/* Frees what the end of a load leaves unneeded. After a failure, this thread's last error says why. */
void publication_end_load(publication *self, rankrun_status status);

/* Sends the MESSAGE_PUBLISH that would publish the same values again. */
rankrun_status publication_send(const publication *self, int socket_fd);
