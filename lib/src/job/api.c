/* The public calls that use a job or a bundle. Each goes to the first copy of the library in the process. */
#include "job/api.h"

#include "base/error.h"
#include "job/bundle.h"
#include "job/copies.h"

static const api_table *serving = &api_of_this_copy;

__attribute__((constructor(101))) static void choose_copy(void)
{
    serving = copies_find_first();
}

/* Each copy has its own last error, so a failure's message is fetched from the copy that did the work. */
static rankrun_status forward_error(rankrun_status status)
{
    if (status != RANKRUN_OK && serving != &api_of_this_copy)
        error_format("%s", serving->last_error());
    return status;
}

#define SERVES(call) (offsetof(api_table, call) < serving->size_bytes)

static rankrun_status error_too_old(void)
{
    return error_set(RANKRUN_E_UNSUPPORTED,
                     "this process loaded an older librankrun first, which lacks that call; upgrade it to %s",
                     rankrun_version());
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
    return forward_error(serving->init(job));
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
    return forward_error(serving->model(job, model));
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
    return forward_error(serving->bundle_create(specs, count, policy, device, bundle));
}

rankrun_status rankrun_bundle_load(const char *path, rankrun_policy policy, int device, rankrun_bundle **bundle)
{
    return forward_error(serving->bundle_load(path, policy, device, bundle));
}

rankrun_status rankrun_bundle_save(const rankrun_bundle *bundle, const char *path)
{
    return forward_error(serving->bundle_save(bundle, path));
}

rankrun_status rankrun_send(rankrun_job *job, rankrun_bundle *bundle, int to, rankrun_policy policy, int timeout_ms)
{
    return forward_error(serving->send(job, bundle, to, policy, timeout_ms));
}

rankrun_status rankrun_recv(rankrun_job *job, int from, int timeout_ms, rankrun_bundle **bundle)
{
    return forward_error(serving->recv(job, from, timeout_ms, bundle));
}

int rankrun_bundle_sender(const rankrun_bundle *bundle)
{
    return serving->bundle_sender(bundle);
}

rankrun_status rankrun_barrier(rankrun_job *job)
{
    return forward_error(serving->barrier(job));
}

rankrun_status rankrun_broadcast(rankrun_job *job, void *data, size_t nbytes, int root)
{
    return forward_error(serving->broadcast(job, data, nbytes, root));
}

rankrun_status rankrun_allreduce(rankrun_job *job, void *data, size_t count, rankrun_dtype dtype, rankrun_op op)
{
    return forward_error(serving->allreduce(job, data, count, dtype, op));
}

rankrun_status rankrun_publish(rankrun_job *job, const char *name, const rankrun_bundle *bundle,
                               const char *const *policies, unsigned flags)
{
    return SERVES(publish) ? forward_error(serving->publish(job, name, bundle, policies, flags)) : error_too_old();
}

rankrun_status rankrun_lookup(rankrun_job *job, const char *name, int from, int timeout_ms, rankrun_bundle **bundle)
{
    return SERVES(lookup) ? forward_error(serving->lookup(job, name, from, timeout_ms, bundle)) : error_too_old();
}

rankrun_status rankrun_compare(rankrun_job *job, uint32_t round, uint32_t value, int timeout_ms, int *other_rank)
{
    return SERVES(compare) ? forward_error(serving->compare(job, round, value, timeout_ms, other_rank))
                           : error_too_old();
}

void *rankrun_lend(const void *address, loan *result)
{
    return SERVES(lend) ? serving->lend(address, result) : NULL;
}

rankrun_status rankrun_borrow(const loan *from, rankrun_bundle **bundle)
{
    return SERVES(borrow) ? forward_error(serving->borrow(from, bundle)) : error_too_old();
}

rankrun_status rankrun_borrow_specs(const loan *from, const rankrun_spec *specs, size_t count, rankrun_bundle **bundle)
{
    return SERVES(borrow_specs) ? forward_error(serving->borrow_specs(from, specs, count, bundle)) : error_too_old();
}

bool rankrun_report_write(const void *address)
{
    return SERVES(report_write) && serving->report_write(address);
}

rankrun_status rankrun_heartbeat(rankrun_job *job)
{
    return SERVES(heartbeat) ? forward_error(serving->heartbeat(job)) : error_too_old();
}

rankrun_status rankrun_keep(rankrun_job *job, int64_t step, const rankrun_bundle *common, const rankrun_bundle *own)
{
    return SERVES(keep) ? forward_error(serving->keep(job, step, common, own)) : error_too_old();
}

rankrun_status rankrun_keep_specs(rankrun_job *job, int64_t step, const state_source *common, const state_source *own)
{
    return SERVES(keep_specs) ? forward_error(serving->keep_specs(job, step, common, own)) : error_too_old();
}

rankrun_status rankrun_restore(rankrun_job *job, int64_t *step, rankrun_bundle **common, rankrun_bundle **own)
{
    return SERVES(restore) ? forward_error(serving->restore(job, step, common, own)) : error_too_old();
}
