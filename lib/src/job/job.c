/* A rank's handle on the job: who may use it, what it knows, and its collectives. */
#include "job/job.h"

#include "base/forks.h"
#include "job/sharing.h"

rankrun_job process_job = {.use_lock = PTHREAD_RWLOCK_INITIALIZER,
                           .model_lock = PTHREAD_MUTEX_INITIALIZER,
                           .store_lock = PTHREAD_MUTEX_INITIALIZER};

rankrun_status job_error_forked(const char *call)
{
    return error_set(RANKRUN_E_INVALID,
                     "%s was called in a forked child of a rank. A child may use and release the bundles that it "
                     "inherited, but only the rank itself may make job calls",
                     call);
}

static rankrun_status job_check(const rankrun_job *job, const char *call)
{
    if (job != &process_job)
        return error_set(RANKRUN_E_INVALID, "%s needs the job that rankrun_init() gives", call);
    if (job->generation != process_generation())
        return job_error_forked(call);
    if (!atomic_load(&job->is_open))
        return error_set(RANKRUN_E_INVALID, "%s was called after rankrun_finalize()", call);
    return RANKRUN_OK;
}

rankrun_status job_check_still_open(const rankrun_job *job)
{
    return atomic_load(&job->is_open) ? RANKRUN_OK
                                      : error_set(RANKRUN_E_INVALID, "another thread called rankrun_finalize()");
}

rankrun_status job_enter(rankrun_job *job, const char *call)
{
    rankrun_status status = job_check(job, call);
    if (status != RANKRUN_OK)
        return status;
    pthread_rwlock_rdlock(&job->use_lock);
    status = job_check_still_open(job);
    if (status != RANKRUN_OK)
        job_exit(job);
    return status;
}

void job_exit(rankrun_job *job)
{
    pthread_rwlock_unlock(&job->use_lock);
}

rankrun_status job_local_peer(const rankrun_job *job, int rank, int *local_rank)
{
    int first = control_block_global_rank(&job->control_block, 0), last = first + job->shape.local_size - 1;
    if (rank < 0 || rank >= job_world_size(job))
        return error_set(RANKRUN_E_INVALID, "there is no rank %d in a job of %d", rank, job_world_size(job));
    if (rank < first || rank > last)
        return error_set(RANKRUN_E_UNSUPPORTED,
                         "rank %d is on another node; bundles travel only within this one, among ranks %d to %d", rank,
                         first, last);
    *local_rank = rank - first;
    return RANKRUN_OK;
}

int job_rank(const rankrun_job *job)
{
    return job ? job->shape.node_rank * job->shape.local_size + job->local_rank : -1;
}

int job_world_size(const rankrun_job *job)
{
    return job ? job->shape.node_count * job->shape.local_size : -1;
}

int job_local_rank(const rankrun_job *job)
{
    return job ? job->local_rank : -1;
}

int job_local_size(const rankrun_job *job)
{
    return job ? job->shape.local_size : -1;
}

int job_restart_count(const rankrun_job *job)
{
    return job ? job->shape.restart_count : -1;
}

rankrun_status job_heartbeat(rankrun_job *job)
{
    rankrun_status status = job_enter(job, "rankrun_heartbeat()");
    if (status != RANKRUN_OK)
        return status;
    activity_beat(&job->control_block.activities[job->local_rank]);
    job_exit(job);
    return RANKRUN_OK;
}

rankrun_status job_barrier(rankrun_job *job)
{
    rankrun_status status = job_check(job, "rankrun_barrier()");
    return status == RANKRUN_OK ? collectives_barrier(&job->collectives) : status;
}

rankrun_status job_broadcast(rankrun_job *job, void *data, size_t nbytes, int root)
{
    rankrun_status status = job_check(job, "rankrun_broadcast()");
    return status == RANKRUN_OK ? collectives_broadcast(&job->collectives, data, nbytes, root, sharing_locate(data))
                                : status;
}

rankrun_status job_allreduce(rankrun_job *job, void *data, size_t count, rankrun_dtype dtype, rankrun_op op)
{
    rankrun_status status = job_check(job, "rankrun_allreduce()");
    return status == RANKRUN_OK ? collectives_allreduce(&job->collectives, data, count, dtype, op, sharing_locate(data))
                                : status;
}
