/* The kernel's cap on descriptors in flight: those that were sent over a socket and not yet received. It counts them
 * over all of a user's processes, and fails a send with ETOOMANYREFS while the count is above the sender's
 * RLIMIT_NOFILE. A job keeps few in flight, so it is other programs that can make it wait. */
#pragma once

#include "base/wait.h"
#include "ipc/socket.h"

#define IN_FLIGHT_ADVICE                                                                                               \
    "this user's processes have more descriptors in flight than \"ulimit -Hn\" allows; raise that limit, or end the "  \
    "programs that leave descriptors unread in sockets"

enum {
    IN_FLIGHT_PER_JOB = 128, /* what a job may leave in its inboxes; the launcher's spool takes the rest */
    IN_FLIGHT_PER_INBOX = 64 /* so that one slow receiver does not use it all */
};

/* This process's RLIMIT_NOFILE, which caps its open descriptors too. */
uint64_t descriptor_limit(void);

/* IN_FLIGHT_PER_JOB, or less under a low limit. */
int in_flight_job_share(void);

/* One wait for the count to fall. Start from {0}. */
typedef struct {
    int64_t began_ns;
    bool is_reported;
    int64_t pause_ms; /* the last sleep's. No event tells when the count falls, so each is longer */
} in_flight_wait;

/* True once: when the wait has lasted so long that the user should hear of it. */
bool in_flight_should_report(in_flight_wait *self);

/* Fails with RANKRUN_E_LIMIT when the wait has lasted so long that it should be given up. */
rankrun_status in_flight_check(in_flight_wait *self);

/* Sleeps until it is worth trying again. Fails at the deadline, or with NO_DEADLINE as in_flight_check() does. */
rankrun_status in_flight_sleep(in_flight_wait *self, int64_t deadline_ns);

/* As socket_send(), but it waits for the count to fall for as long as in_flight_check() allows. */
bool in_flight_send(int socket_fd, const void *data, size_t size_bytes, const fd_list *fds, int flags);
