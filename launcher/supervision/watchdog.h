/* Tells the guardian when the supervisor is stuck, as in a write to a file system that hangs. A supervisor that is only
 * waiting for its children answers at once. It is pinged only once the job is overdue, so an idle job never wakes.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    WATCHDOG_PING = 0, /* the byte that the supervisor sends back. It is no signal's number */
    WATCHDOG_ANSWER_MS = 3000
};

typedef struct {
    int socket_fd;
    int64_t deadline_ns;
    bool has_asked;
} watchdog;

/* Starts the pings after that time, unless they are to start sooner already. A negative time is never. */
void watchdog_arm(watchdog *self, int64_t after_ms);

/* Call it at `deadline_ns`, or as often as you like. Returns true if the last ping was not answered in time. */
bool watchdog_has_expired(watchdog *self);
