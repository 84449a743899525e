/* Joins and leaves the job: rankrun_init() and rankrun_finalize(). */
#include <fcntl.h>

#include "base/forks.h"
#include "base/scoped.h"
#include "cuda/cuda.h"
#include "job/guard.h"
#include "job/lifeline.h"
#include "job/request.h"
#include "job/template.h"

static rankrun_status open_allocator(void *context, int *allocator_fd)
{
    rankrun_status status = job_enter(context, "a call that shares GPU memory");
    if (status != RANKRUN_OK)
        return status;
    scoped(message_close) message answer;
    status = request_and_wait(context, MESSAGE_OF(MESSAGE_ALLOCATOR, 0), &answer);
    job_exit(context);
    return status == RANKRUN_OK ? message_take_fd(&answer, allocator_fd) : status;
}

static rankrun_status open_private_control_block(control_block *result)
{
    const char *world_size = getenv("WORLD_SIZE");
    if (world_size && strtol(world_size, NULL, 10) > 1)
        return error_set(RANKRUN_E_UNSUPPORTED,
                         "WORLD_SIZE is %s, but another launcher started this process; start it with rankrun, or unset "
                         "WORLD_SIZE to run it as a job of one rank",
                         text_quote(world_size).text);
    node_shape alone = {.local_size = 1, .node_count = 1, .rules_bytes = 1};
    alone.collective_bytes = collectives_area_bytes(1);
    scoped_fd fd = -1;
    return control_block_create(&alone, result, &fd);
}

static rankrun_status take_slot(rankrun_job *job, const launcher_link *link)
{
    if (link->local_rank < 0 || link->local_rank >= job->control_block.shape.local_size)
        return protocol_mismatch();
    rankrun_status status = collectives_open(&job->collectives, &job->control_block, link->local_rank);
    uint32_t empty = SLOT_EMPTY;
    if (status == RANKRUN_OK &&
        !atomic_compare_exchange_strong(&job->control_block.slots[link->local_rank].state, &empty, SLOT_JOINED))
        return error_set(RANKRUN_E_INVALID,
                         "another process has already joined the job as rank %d; only one program in each rank may "
                         "call rankrun_init()",
                         control_block_global_rank(&job->control_block, link->local_rank));
    return status;
}

static rankrun_status join(rankrun_job *job)
{
    if (job->control.has_launcher)
        return error_set(RANKRUN_E_INVALID, "this rank has called rankrun_finalize(), and cannot join the job again");
    launcher_link link;
    rankrun_status status = link_read(&link);
    if (status == RANKRUN_OK && link.role != ROLE_NONE && link.role != ROLE_RANK)
        status = error_set(RANKRUN_E_INVALID, "rankrun_init() was called in the fork server's template; do not preload "
                                              "a module that joins the job when it is imported");
    if (status == RANKRUN_OK)
        status = link.role == ROLE_NONE ? open_private_control_block(&job->control_block)
                                        : control_block_open(link.control_block_fd, &job->control_block);
    if (status == RANKRUN_OK)
        status = take_slot(job, &link);
    if (status != RANKRUN_OK) {
        collectives_close(&job->collectives, &job->control_block);
        return status;
    }
    /* From here on, programs that the rank starts are not the rank. */
    fd_close(&link.control_block_fd);
    if (link.socket_fd >= 0) {
        fcntl(link.socket_fd, F_SETFD, FD_CLOEXEC);
        lifeline_offer(link.socket_fd);
    }
    job->local_rank = link.local_rank;
    job->shape = job->control_block.shape;
    job->generation = process_generation();
    control_open(&job->control, link.socket_fd);
    inbox_open(&job->inbox);
    outbox_open(&job->outbox);
    atomic_store(&job->is_open, true);
    return RANKRUN_OK;
}

static _Atomic fork_function bindings_fork;

void job_set_fork(fork_function fork_ranks)
{
    bindings_fork = fork_ranks;
}

static rankrun_status fork_into_ranks(void)
{
    if (!bindings_fork)
        return template_serve();
    const char *failure = bindings_fork();
    return failure ? error_set(RANKRUN_E_INVALID, "%s", failure) : RANKRUN_OK;
}

rankrun_status job_init(rankrun_job **job)
{
    if (!job)
        return error_set(RANKRUN_E_INVALID, "the pointer for the job is NULL");
    *job = NULL;
    rankrun_status status = template_is_pending(ROLE_FORK_AT_INIT) ? fork_into_ranks() : RANKRUN_OK;
    if (status != RANKRUN_OK)
        return status;

    process_lock();
    bool is_first = process_job.references == 0 && !process_job.is_leaving;
    if (is_first)
        status = join(&process_job);
    else if (process_job.generation != process_generation())
        status = job_error_forked("rankrun_init()");
    else if (process_job.is_leaving)
        status =
            error_set(RANKRUN_E_INVALID, "rankrun_init() was called while another thread was in rankrun_finalize()");
    process_job.references += status == RANKRUN_OK;
    process_unlock();
    if (status != RANKRUN_OK)
        return status;

    if (is_first && process_job.control.has_launcher) {
        guard_report_to(process_job.control.fd);
        cuda_set_allocator(open_allocator, &process_job);
    }
    *job = &process_job;
    return RANKRUN_OK;
}

static void leave(rankrun_job *job)
{
    atomic_store(&job->is_open, false);
    futex_event_notify(&job->control_block.slots[job->local_rank].mail);
    futex_event_notify(&job->control_block.header->changes);
    pthread_rwlock_wrlock(&job->use_lock);
    control_block_depart(&job->control_block, job->local_rank, SLOT_FINALIZED);
    control_tell(&job->control, MESSAGE_FINALIZED);
    inbox_close(&job->inbox);
    outbox_close(&job->outbox);
    control_close(&job->control);
    for (int i = 0; i < KEEP_STEPS * PART_COUNT; i++)
        state_buffer_close(&job->state_buffers[i / PART_COUNT][i % PART_COUNT]);
    collectives_close(&job->collectives, &job->control_block);
    pthread_rwlock_unlock(&job->use_lock);
    process_lock();
    job->is_leaving = false;
    process_unlock();
}

void job_finalize(rankrun_job *job)
{
    if (job != &process_job)
        return;
    process_lock();
    bool is_last = job->generation == process_generation() && job->references > 0 && --job->references == 0;
    job->is_leaving |= is_last;
    process_unlock();
    if (is_last)
        leave(job);
}
