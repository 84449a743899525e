/* The public calls that use a job or a bundle. Each goes to the first copy of the library in the process. */
#include "job/api.h"

#include "base/error.h"
#include "job/bundle.h"
#include "job/copies.h"

__attribute__((used)) const api_table api_of_this_copy = {
    .self = &api_of_this_copy,
    .size_bytes = sizeof api_of_this_copy,
    .set_interrupt = wait_set_interrupt,
    .set_fork = job_set_fork,
    .last_error = rankrun_last_error,
    .init = job_init,
    .finalize = job_finalize,
    .rank = job_rank,
    .world_size = job_world_size,
    .local_rank = job_local_rank,
    .local_size = job_local_size,
    .restart_count = job_restart_count,
    .model = job_model,
    .bundle_count = bundle_count,
    .bundle_at = bundle_at,
    .bundle_find = bundle_find,
    .bundle_release = bundle_release,
    .bundle_create = bundle_create,
    .bundle_load = bundle_load,
    .bundle_save = bundle_save,
    .send = job_send,
    .recv = job_recv,
    .bundle_sender = bundle_sender,
    .barrier = job_barrier,
    .broadcast = job_broadcast,
    .allreduce = job_allreduce,
};

static const api_table *serving = &api_of_this_copy;

__attribute__((constructor(101))) static void choose_copy(void)
{
    serving = copies_find_first();
}

/* Each copy has its own last error. */
static rankrun_status relay(rankrun_status status)
{
    if (status != RANKRUN_OK && serving != &api_of_this_copy)
        error_format("%s", serving->last_error());
    return status;
}

void api_set_interrupt(bool (*should_stop)(void *context), void *context)
{
    serving->set_interrupt(should_stop, context);
}

void api_set_fork(fork_function fork_ranks)
{
    serving->set_fork(fork_ranks);
}

rankrun_status api_read_bundle(const char *path, const checkpoint *file, rankrun_policy policy, int device,
                               rankrun_bundle **bundle)
{
    return serving == &api_of_this_copy ? bundle_read(file, policy, device, bundle)
                                        : rankrun_bundle_load(path, policy, device, bundle);
}

rankrun_status rankrun_init(rankrun_job **job)
{
    return relay(serving->init(job));
}

void rankrun_finalize(rankrun_job *job)
{
    serving->finalize(job);
}

int rankrun_rank(const rankrun_job *job)
{
    return serving->rank(job);
}

int rankrun_world_size(const rankrun_job *job)
{
    return serving->world_size(job);
}

int rankrun_local_rank(const rankrun_job *job)
{
    return serving->local_rank(job);
}

int rankrun_local_size(const rankrun_job *job)
{
    return serving->local_size(job);
}

int rankrun_restart_count(const rankrun_job *job)
{
    return serving->restart_count(job);
}

rankrun_status rankrun_model(rankrun_job *job, rankrun_bundle **model)
{
    return relay(serving->model(job, model));
}

size_t rankrun_bundle_count(const rankrun_bundle *bundle)
{
    return serving->bundle_count(bundle);
}

const rankrun_tensor *rankrun_bundle_at(const rankrun_bundle *bundle, size_t index)
{
    return serving->bundle_at(bundle, index);
}

const rankrun_tensor *rankrun_bundle_find(const rankrun_bundle *bundle, const char *name)
{
    return serving->bundle_find(bundle, name);
}

void rankrun_bundle_release(rankrun_bundle *bundle)
{
    serving->bundle_release(bundle);
}

rankrun_status rankrun_bundle_create(const rankrun_spec *specs, size_t count, rankrun_policy policy, int device,
                                     rankrun_bundle **bundle)
{
    return relay(serving->bundle_create(specs, count, policy, device, bundle));
}

rankrun_status rankrun_bundle_load(const char *path, rankrun_policy policy, int device, rankrun_bundle **bundle)
{
    return relay(serving->bundle_load(path, policy, device, bundle));
}

rankrun_status rankrun_bundle_save(const rankrun_bundle *bundle, const char *path)
{
    return relay(serving->bundle_save(bundle, path));
}

rankrun_status rankrun_send(rankrun_job *job, rankrun_bundle *bundle, int to, rankrun_policy policy, int timeout_ms)
{
    return relay(serving->send(job, bundle, to, policy, timeout_ms));
}

rankrun_status rankrun_recv(rankrun_job *job, int from, int timeout_ms, rankrun_bundle **bundle)
{
    return relay(serving->recv(job, from, timeout_ms, bundle));
}

int rankrun_bundle_sender(const rankrun_bundle *bundle)
{
    return serving->bundle_sender(bundle);
}

rankrun_status rankrun_barrier(rankrun_job *job)
{
    return relay(serving->barrier(job));
}

rankrun_status rankrun_broadcast(rankrun_job *job, void *data, size_t nbytes, int root)
{
    return relay(serving->broadcast(job, data, nbytes, root));
}

rankrun_status rankrun_allreduce(rankrun_job *job, void *data, size_t count, rankrun_dtype dtype, rankrun_op op)
{
    return relay(serving->allreduce(job, data, count, dtype, op));
}
