/* Asks the launcher for something, and waits for its answer. */
#pragma once

#include "ipc/in_flight.h"
#include "job/job.h"

enum {
    /* The launcher gets this long to answer, however short the call's timeout. After that it is taken to be stuck. */
    LAUNCHER_GRACE_MS = 500
};

/* If either side cannot pass descriptors now, it asks again until it can. Close `answer` whatever the result. */
rankrun_status request_and_wait(rankrun_job *job, const message *request, message *answer);

/* Sets a deadline for this thread's request_and_wait(). A send or receive with a timeout needs that, since the GPU back
 * end makes a request from deep inside it, for the allocator socket. */
void request_set_deadline(int64_t deadline_ns);

/* Sleeps while the kernel's cap on descriptors in flight is reached, as in_flight_sleep() does. After a long wait it
 * has the launcher tell the user. */
rankrun_status request_wait_at_cap(rankrun_job *job, in_flight_wait *wait, int64_t deadline_ns);

/* request_and_wait(), for a kind of request that one thread makes at a time. If this fails, a late answer is dropped,
 * so that the next request does not take it for its own. */
rankrun_status request_once(rankrun_job *job, const message *request, message *answer);

/* For a request that the launcher may answer with "not yet". Read the count before asking, and then wait for it to
 * change. */
uint64_t request_count_changes(const rankrun_job *job);
rankrun_status request_await_change(rankrun_job *job, uint64_t known_count, int64_t deadline_ns);
