/* Finds out whether the ranks of a node make a call alike, without making any of them wait for long. */
#include "job/job.h"

/* Gives the peer's last claim, once that is for the round, or the peer is gone, or the deadline has passed. */
static rankrun_status await_claim(rankrun_job *job, int local_peer, uint32_t round, int64_t deadline_ns,
                                  uint64_t *claim)
{
    control_block *shared = &job->control_block;
    rankrun_status status = RANKRUN_OK;
    while (status == RANKRUN_OK) {
        uint32_t seen = futex_event_read(&shared->header->changes);
        bool is_gone = control_block_is_gone(shared, local_peer);
        *claim = atomic_load(&shared->slots[local_peer].claim);
        if (is_gone || *claim >> 32 >= round)
            break;
        status = job_check_still_open(job);
        if (status == RANKRUN_OK)
            status = futex_event_wait(&shared->header->changes, seen, deadline_ns);
    }
    return status == RANKRUN_E_TIMEOUT ? RANKRUN_OK : status;
}

rankrun_status job_compare(rankrun_job *job, uint32_t round, uint32_t value, int timeout_ms, int *other_rank)
{
    *other_rank = -1;
    rankrun_status status = job_enter(job, "load_once()");
    if (status != RANKRUN_OK)
        return status;
    uint64_t own = (uint64_t)round << 32 | value, theirs;
    atomic_store(&job->control_block.slots[job->local_rank].claim, own);
    futex_event_notify(&job->control_block.header->changes);
    int64_t deadline_ns = deadline_after_ms(timeout_ms);
    for (int peer = 0; peer < job->shape.local_size && status == RANKRUN_OK && *other_rank < 0; peer++) {
        status = await_claim(job, peer, round, deadline_ns, &theirs);
        if (theirs >> 32 == round && theirs != own)
            *other_rank = control_block_global_rank(&job->control_block, peer);
    }
    job_exit(job);
    return status;
}
