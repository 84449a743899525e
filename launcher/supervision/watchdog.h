/* Tells the guardian when the supervisor is stuck, as in a write to a file system that hangs. A supervisor that is only
 * waiting for its children answers at once. No question is asked until the job is overdue, so an idle job never wakes.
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

/* Has the questions begin after that time, unless they do so sooner already. A negative time is never. */
void watchdog_arm(watchdog *self, int64_t after_ms);

/* Call it at `deadline_ns`, or as often as you like. Returns true if the last question was not answered in time. */
bool watchdog_has_expired(watchdog *self);
