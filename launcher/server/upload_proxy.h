/* An upload proxy: a short-lived process that answers a rank whose librankrun is of an earlier release, and lacks
 * RANK_UPLOADS. It has the GPU owner upload what the rank's manifest leaves on the host, and passes the manifest on.
 * The rank then copies its private groups, so for a moment they take twice their size. */
#pragma once

#include "server/server.h"

/* `manifest_fd` is a socket on which the answer to the rank's request of that kind is waiting. */
rankrun_status upload_proxy_start(connection *rank, message_kind kind, int manifest_fd);

/* Whether `pid` was the proxy of a rank that is still connected. If so, it is forgotten. */
bool upload_proxy_exited(server *self, pid_t pid);

/* Kills the rank's proxies, and forgets them. */
void upload_proxy_cancel(connection *rank);
