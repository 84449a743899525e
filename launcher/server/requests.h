/* What the server does with each message from a rank. */
#pragma once

#include "server/server.h"

typedef struct {
    server *server;
    connection *from;
    message_head *head; /* the start of the message */
    size_t size_bytes;
    fd_list *fds; /* those that a handler does not take are closed */
} request;

/* A request that is unknown or malformed, or that fails, is answered with MESSAGE_ERROR. */
void request_handle(const request *asked);

/* Frees all that is kept for a rank that will ask for nothing more. */
void request_release_bundles(connection *from);

/* Fails the job with this thread's last error. The sender was told that its bundle would arrive. */
void request_lose_bundle(const connection *sender);
