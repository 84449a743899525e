/* Waits at the kernel's cap on descriptors in flight. */
#include "ipc/in_flight.h"

#include <sys/resource.h>

#include "base/error.h"
#include "base/size.h"

enum {
    JOBS_PER_LIMIT = 8,
    LONGEST_PAUSE_MS = 64,
    REPORT_AFTER_MS = 1000,
    GIVE_UP_AFTER_MS = 30000
};

uint64_t descriptor_limit(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

int in_flight_job_share(void)
{
    return (int)size_min(IN_FLIGHT_PER_JOB, descriptor_limit() / JOBS_PER_LIMIT);
}

static int64_t waited_ms(in_flight_wait *self)
{
    int64_t now_ns = clock_now_ns();
    if (self->began_ns == 0)
        self->began_ns = now_ns;
    return (now_ns - self->began_ns) / NS_PER_MS;
}

bool in_flight_should_report(in_flight_wait *self)
{
    if (self->is_reported || waited_ms(self) < REPORT_AFTER_MS)
        return false;
    self->is_reported = true;
    return true;
}

rankrun_status in_flight_check(in_flight_wait *self)
{
    if (waited_ms(self) < GIVE_UP_AFTER_MS)
        return RANKRUN_OK;
    return error_set(RANKRUN_E_LIMIT, "gave up after %d s: " IN_FLIGHT_ADVICE, GIVE_UP_AFTER_MS / 1000);
}

rankrun_status in_flight_sleep(in_flight_wait *self, int64_t deadline_ns)
{
    rankrun_status status = deadline_ns == NO_DEADLINE ? in_flight_check(self) : RANKRUN_OK;
    if (status != RANKRUN_OK)
        return status;
    if (self->pause_ms < LONGEST_PAUSE_MS)
        self->pause_ms = self->pause_ms * 2 + 1;
    int64_t retry_ns = deadline_after_ms(self->pause_ms);
    futex_event never_notified = {0};
    status = futex_event_wait(&never_notified, 0, clock_earlier(deadline_ns, retry_ns));
    return status == RANKRUN_E_TIMEOUT ? error_set(status, "timed out: " IN_FLIGHT_ADVICE) : status;
}

bool in_flight_send(int socket_fd, const void *data, size_t size_bytes, const fd_list *fds, int flags)
{
    for (in_flight_wait wait = {0}; !socket_send(socket_fd, data, size_bytes, fds, flags);) {
        if (errno != ETOOMANYREFS)
            return false;
        if (in_flight_sleep(&wait, NO_DEADLINE) != RANKRUN_OK) {
            errno = ETOOMANYREFS;
            return false;
        }
    }
    return true;
}
