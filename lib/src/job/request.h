/* Waits for the launcher, and at the cap on descriptors in flight. job_request() is declared in job.h. */
#pragma once

#include "ipc/in_flight.h"
#include "job/job.h"

enum {
    /* What a launcher gets to act in, however short the timeout. One that takes longer may be stopped. */
    LAUNCHER_GRACE_MS = 500
};

/* Sets the deadline of this thread's job_request(), which a timed call may reach through the GPU's back end. */
void request_set_deadline(int64_t deadline_ns);

/* As in_flight_sleep(). It has the launcher tell the user of a long wait. */
rankrun_status request_wait_at_cap(rankrun_job *job, in_flight_wait *wait, int64_t deadline_ns);
