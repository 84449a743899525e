/* Asks the launcher for something, and waits for its answer. */
#include "job/request.h"

static _Thread_local int64_t own_deadline_ns = NO_DEADLINE;

void request_set_deadline(int64_t deadline_ns)
{
    own_deadline_ns = deadline_ns;
}

rankrun_status request_wait_at_cap(rankrun_job *job, in_flight_wait *wait, int64_t deadline_ns)
{
    if (in_flight_should_report(wait))
        control_try_tell(&job->control, MESSAGE_STALLED, 0, &wait->is_reported);
    return in_flight_sleep(wait, deadline_ns);
}

rankrun_status request_and_wait(rankrun_job *job, const message *request, message *answer)
{
    int64_t deadline_ns = clock_later(own_deadline_ns, deadline_after_ms(LAUNCHER_GRACE_MS));
    futex_event *own = &job->control_block.slots[job->local_rank].mail;
    for (in_flight_wait stall = {0};; message_close(answer)) {
        uint32_t seen = futex_event_read(own);
        rankrun_status status = control_ask(&job->control, request, answer);
        if (status != RANKRUN_OK || (answer->head && answer->head->kind == request->head->kind))
            return status;
        status = job_check_still_open(job);
        if (status == RANKRUN_OK && answer->head)
            status = request_wait_at_cap(job, &stall, deadline_ns);
        else if (status == RANKRUN_OK && (status = futex_event_wait(own, seen, deadline_ns)) == RANKRUN_E_TIMEOUT)
            error_format("timed out: the launcher does not answer");
        if (status != RANKRUN_OK)
            return status;
    }
}

rankrun_status request_once(rankrun_job *job, const message *request, message *answer)
{
    rankrun_status status = request_and_wait(job, request, answer);
    control_abandon(&job->control, request->head->kind);
    return status;
}

uint64_t request_count_changes(const rankrun_job *job)
{
    const control_block_header *header = job->control_block.header;
    return (uint64_t)atomic_load(&header->publications) + atomic_load(&header->departures);
}

rankrun_status request_await_change(rankrun_job *job, uint64_t known_count, int64_t deadline_ns)
{
    futex_event *changes = &job->control_block.header->changes;
    for (;;) {
        uint32_t seen = futex_event_read(changes);
        rankrun_status status = job_check_still_open(job);
        if (status != RANKRUN_OK || request_count_changes(job) != known_count)
            return status;
        status = futex_event_wait(changes, seen, deadline_ns);
        if (status != RANKRUN_OK)
            return status;
    }
}
