/* Keeps a rank's state in the launcher's memory, and restores it from there. */
#include "base/scoped.h"
#include "job/bundle.h"
#include "job/request.h"

/* Both calls are made by one thread at a time, and not from a signal handler that has interrupted one. */
static rankrun_status enter(rankrun_job *job, const char *call)
{
    rankrun_status status = job_enter(job, call);
    if (status != RANKRUN_OK || !atomic_exchange(&job->is_keeping, true))
        return status;
    job_exit(job);
    return error_set(RANKRUN_E_INVALID, "this rank is already in keep or restore; make one such call at a time");
}

static void leave(rankrun_job *job)
{
    atomic_store(&job->is_keeping, false);
    job_exit(job);
}

/* Asks until the answer is other than KEEP_WAIT. Close `answer` whatever the result. */
static rankrun_status ask(rankrun_job *job, const message *request, wait_kind shown, message *answer)
{
    scoped_wait(&job->control_block, job->local_rank, shown, RANKRUN_ANY);
    for (;; message_close(answer)) {
        uint64_t change_count = request_count_changes(job);
        rankrun_status status = request_once(job, request, answer);
        if (status == RANKRUN_OK && answer->head->value != KEEP_WAIT)
            return RANKRUN_OK;
        if (status == RANKRUN_OK)
            status = request_await_change(job, change_count, NO_DEADLINE);
        if (status != RANKRUN_OK)
            return status;
    }
}

/* Gives each part its descriptor from the answer, or -1. They stay the answer's. */
static rankrun_status find_buffers(const message *answer, const uint64_t size_bytes[PART_COUNT], int fds[PART_COUNT])
{
    size_t count = 0;
    for (int part = 0; part < PART_COUNT; part++)
        fds[part] = size_bytes[part] > 0 ? answer->fds.fds[count++] : -1;
    return count == answer->fds.count ? RANKRUN_OK : protocol_mismatch();
}

static rankrun_status hand_over(rankrun_job *job, int64_t step, const state_image images[PART_COUNT])
{
    keep_message wanted = {message_head_of(MESSAGE_KEEP, 0),
                           .size_bytes = {images[0].plan.size_bytes, images[1].plan.size_bytes}};
    wanted.head.serial = (uint64_t)step;
    scoped(message_close) message answer = {0}, receipt = {0};
    int fds[PART_COUNT];
    rankrun_status status = ask(job, &(message){&wanted.head, .size_bytes = sizeof wanted}, WAIT_KEEP, &answer);
    if (status == RANKRUN_OK)
        status = find_buffers(&answer, wanted.size_bytes, fds);
    for (int part = 0; part < PART_COUNT && status == RANKRUN_OK; part++) {
        state_buffer *buffer = &job->state_buffers[answer.head->serial % KEEP_STEPS][part];
        if (fds[part] >= 0)
            status = state_image_write(&images[part], fds[part], buffer);
        else
            state_buffer_close(buffer);
    }
    return status == RANKRUN_OK ? request_once(job, MESSAGE_OF(MESSAGE_KEPT, 0), &receipt) : status;
}

static rankrun_status keep(rankrun_job *job, int64_t step, const state_source *common, const state_source *own)
{
    if (step < 0)
        return error_set(RANKRUN_E_INVALID, "a step cannot be negative; count from 0 or 1");
    state_image images[PART_COUNT] = {0};
    rankrun_status status = state_image_plan(job->local_rank == 0 ? common : NULL, &images[PART_COMMON]);
    if (status == RANKRUN_OK)
        status = state_image_plan(own, &images[PART_OWN]);
    if (status == RANKRUN_OK && job->control.has_launcher)
        status = hand_over(job, step, images);
    for (int part = 0; part < PART_COUNT; part++)
        state_image_free(&images[part]);
    if (status == RANKRUN_OK)
        activity_beat(&job->control_block.activities[job->local_rank]);
    return status;
}

rankrun_status job_keep_specs(rankrun_job *job, int64_t step, const state_source *common, const state_source *own)
{
    rankrun_status status = enter(job, "rankrun_keep()");
    if (status != RANKRUN_OK)
        return status;
    status = keep(job, step, common, own);
    leave(job);
    return status;
}

static rankrun_status fetch_from_bundle(void *context, size_t index, void *to, size_t size_bytes)
{
    const rankrun_bundle *bundle = context;
    return bundle->backend->read(to, bundle->tensors[index].data, size_bytes);
}

/* The caller frees the specs, which are NULL if memory ran out. */
static state_source source_of(const rankrun_bundle *bundle)
{
    size_t count = bundle_count(bundle);
    rankrun_spec *specs = calloc(count + 1, sizeof *specs);
    for (size_t i = 0; specs && i < count; i++) {
        const rankrun_tensor *tensor = &bundle->tensors[i], *owner = &bundle->tensors[bundle->table.entries[i].owner];
        specs[i] = (rankrun_spec){tensor->name,
                                  tensor->dtype,
                                  tensor->ndim,
                                  tensor->shape,
                                  tensor->device == RANKRUN_CPU ? tensor->data : NULL,
                                  owner != tensor ? owner->name : NULL};
    }
    return (state_source){specs, count, fetch_from_bundle, (void *)bundle};
}

rankrun_status job_keep(rankrun_job *job, int64_t step, const rankrun_bundle *common, const rankrun_bundle *own)
{
    state_source of_common = source_of(common), of_own = source_of(own);
    rankrun_status status = of_common.specs && of_own.specs
                                ? job_keep_specs(job, step, common ? &of_common : NULL, own ? &of_own : NULL)
                                : error_no_memory();
    free((void *)of_common.specs);
    free((void *)of_own.specs);
    return status;
}

static rankrun_status restore(rankrun_job *job, int64_t *step, rankrun_bundle **bundles[PART_COUNT])
{
    scoped(message_close) message answer = {0};
    rankrun_status status = ask(job, MESSAGE_OF(MESSAGE_RESTORE, 0), WAIT_RESTORE, &answer);
    if (status != RANKRUN_OK || answer.head->value == KEEP_NOTHING)
        return status;
    const keep_message *found = (const keep_message *)answer.head;
    int fds[PART_COUNT];
    status = answer.size_bytes == sizeof *found ? find_buffers(&answer, found->size_bytes, fds) : protocol_mismatch();
    if (status == RANKRUN_OK && bundles[PART_OWN] && found->other_world_size != 0)
        return error_set(
            RANKRUN_E_UNSUPPORTED,
            "\"own\" of step %lld was kept by %d ranks, and this job has %d; restore only \"common\", or start "
            "as many ranks as before",
            (long long)found->head.serial, (int)found->other_world_size, job_world_size(job));
    for (int part = 0; part < PART_COUNT && status == RANKRUN_OK; part++) {
        if (bundles[part] && fds[part] >= 0)
            status = state_image_open(fds[part], found->size_bytes[part], bundles[part]);
    }
    if (status == RANKRUN_OK)
        *step = (int64_t)found->head.serial;
    else if (bundles[PART_COMMON])
        bundle_release(memory_take(bundles[PART_COMMON]));
    return status;
}

rankrun_status job_restore(rankrun_job *job, int64_t *step, rankrun_bundle **common, rankrun_bundle **own)
{
    if (!step)
        return error_set(RANKRUN_E_INVALID, "the pointer for the step is NULL");
    *step = RANKRUN_NO_STEP;
    rankrun_bundle **bundles[PART_COUNT] = {[PART_COMMON] = common, [PART_OWN] = own};
    for (int part = 0; part < PART_COUNT; part++) {
        if (bundles[part])
            *bundles[part] = NULL;
    }
    rankrun_status status = enter(job, "rankrun_restore()");
    if (status != RANKRUN_OK)
        return status;
    if (job->control.has_launcher)
        status = restore(job, step, bundles);
    leave(job);
    return status;
}
