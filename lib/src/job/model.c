/* Gets the model from the launcher. */
#include "base/forks.h"
#include "base/scoped.h"
#include "job/bundle.h"
#include "job/request.h"

static rankrun_status wait_for_load(rankrun_job *job)
{
    control_block_header *header = job->control_block.header;
    for (;;) {
        uint32_t seen = futex_event_read(&header->changes), state = atomic_load(&header->model);
        if (state == MODEL_READY)
            return RANKRUN_OK;
        if (state == MODEL_NONE)
            return error_set(RANKRUN_E_NO_MODEL,
                             "this job has no model; start it with \"rankrun --model PATH\", or set "
                             "\"path\" under [model]");
        if (state == MODEL_FAILED)
            return error_set(RANKRUN_E_NO_MODEL, "the launcher could not load the model, and says why");
        rankrun_status status = job_check_still_open(job);
        if (status == RANKRUN_OK)
            status = futex_event_wait(&header->changes, seen, NO_DEADLINE);
        if (status != RANKRUN_OK)
            return status;
    }
}

static rankrun_status fetch_model(rankrun_job *job, rankrun_bundle **model)
{
    scoped(message_close) message answer;
    rankrun_status status = request_and_wait(job, MESSAGE_OF(MESSAGE_MODEL, RANK_UPLOADS), &answer);
    if (status == RANKRUN_OK)
        status = bundle_from_store(&answer, true, &job->control_block.activities[job->local_rank], model);
    if (status != RANKRUN_OK)
        return error_wrap(status, "cannot get the model");

    process_lock();
    (*model)->cache = &job->model;
    job->model = *model;
    process_unlock();
    job->has_taken_model = true;
    control_tell(&job->control, MESSAGE_MODEL_TAKEN);
    return RANKRUN_OK;
}

static rankrun_status share_model(rankrun_job *job, rankrun_bundle **model)
{
    process_lock();
    *model = job->model;
    if (*model)
        (*model)->references++;
    process_unlock();
    if (!*model)
        return error_set(RANKRUN_E_NO_MODEL, "this rank has released the model; keep a reference while it is needed");
    return RANKRUN_OK;
}

static rankrun_status take_model(rankrun_job *job, rankrun_bundle **model)
{
    scoped_wait(&job->control_block, job->local_rank, WAIT_MODEL, RANKRUN_ANY);
    rankrun_status status = wait_for_load(job);
    if (status != RANKRUN_OK)
        return status;
    pthread_mutex_lock(&job->model_lock);
    status = job->has_taken_model ? share_model(job, model) : fetch_model(job, model);
    pthread_mutex_unlock(&job->model_lock);
    return status;
}

rankrun_status job_model(rankrun_job *job, rankrun_bundle **model)
{
    if (!model)
        return error_set(RANKRUN_E_INVALID, "the pointer for the model is NULL");
    *model = NULL;
    rankrun_status status = job_enter(job, "rankrun_model()");
    if (status != RANKRUN_OK)
        return status;
    status = take_model(job, model);
    job_exit(job);
    return status;
}
