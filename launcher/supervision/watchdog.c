/* Asks the supervisor for signs of life. */
#include "supervision/watchdog.h"

#include "launcher_api/ipc.h"

void watchdog_arm(watchdog *self, int64_t after_ms)
{
    if (!self->has_asked)
        self->deadline_ns = clock_earlier(self->deadline_ns, deadline_after_ms(after_ms));
}

bool watchdog_has_expired(watchdog *self)
{
    if (clock_now_ns() < self->deadline_ns)
        return false;
    if (self->has_asked && !socket_discard(self->socket_fd))
        return true;
    socket_send_byte(self->socket_fd, WATCHDOG_PING);
    self->has_asked = true;
    self->deadline_ns = deadline_after_ms(WATCHDOG_ANSWER_MS);
    return false;
}
