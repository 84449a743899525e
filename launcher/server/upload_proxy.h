/* An upload proxy: a short-lived process that answers a rank whose librankrun is of an earlier release, and lacks
 * RANK_UPLOADS. It has the GPU owner upload what the rank's manifest leaves on the host, and passes the manifest on.
 * The rank then copies its private groups. A GPU's proxies take turns, so that it holds one spare copy at most. */
#pragma once

#include "server/server.h"

/* Answers the rank's request with its manifest of `entry`, which gets that head. Returns false with errno set. The GPU
 * owner must have been started. */
bool upload_proxy_start(connection *rank, const store_entry *entry, message_head head);

/* The rank has made its copy of what it asked for with a request of that kind, so the next proxy may have its turn. */
void upload_proxy_release(connection *rank, message_kind kind);

/* Whether `pid` was the proxy of a rank that is still connected. If so, it is forgotten. */
bool upload_proxy_exited(server *self, pid_t pid);

/* Kills the rank's proxies, and forgets them. */
void upload_proxy_cancel(connection *rank);
