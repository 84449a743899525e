/* Starts surveys, and hands their results round. */
#include "supervision/inspector.h"

#include "io/json_text.h"

static survey_target target_of(const rank_table *ranks, int local_rank)
{
    const rank_outcome *rank = &ranks->each[local_rank];
    survey_target target = {ranks->attempt->plan->first_rank + local_rank, rank->pid, rank->has_ended, {""}};
    phrase wait = ranks_wait_text(ranks, local_rank);
    if (*wait.text)
        snprintf(target.remark.text, sizeof target.remark.text, "it waits in rankrun's %.64s", wait.text);
    else if (rank->has_ended && rank->wait_status == 0) /* a failure has its own report */
        target.remark = (phrase){"it has exited with status 0"};
    return target;
}

void inspector_take_stacks(inspector *self)
{
    if (survey_is_running(&self->survey))
        return;
    size_t count = 0;
    scoped_free survey_target *targets = calloc((size_t)self->ranks->started_count + 1, sizeof *targets);
    for (int i = 0; targets && i < self->ranks->started_count; i++)
        targets[count++] = target_of(self->ranks, i);
    if (targets && template_runs_program(self->template))
        targets[count++] = (survey_target){.rank = -1, .pid = self->template->pid};
    survey_start(&self->survey, targets, count);
}

static void on_suspicion(void *context)
{
    inspector_take_stacks(context);
}

static const char *job_state(const inspector *self)
{
    const lifecycle *life = self->ranks->life;
    if (self->stall.is_suspended)
        return "suspended";
    if (life->phase == PHASE_SAVING)
        return "saving";
    if (life->phase != PHASE_RUNNING)
        return lifecycle_will_restart(life) ? "restarting" : "ending";
    return self->ranks->is_starting ? "starting" : "running";
}

/* Takes the reference to `value`. */
static void answer(inspector *self, endpoint_request request, const char *key, json_t *value)
{
    const attempt *current = self->ranks->attempt;
    json_t *more = json_pack("{si so so}", "attempt", current->plan->place->first_restart_count + current->number,
                             "kept", keeper_describe(self->ranks->server->keeper), key, value);
    service_answer(&self->service, request, json_merge(endpoint_describe_job(self->endpoint, job_state(self)), more));
}

static void on_request(void *context, endpoint_request request)
{
    inspector *self = context;
    if (request == REQUEST_STACKS)
        inspector_take_stacks(self);
    else
        answer(self, request, "ranks", status_describe_ranks(self->ranks, self->cpu_samples));
}

static void keep_stacks(inspector *self, json_t *stacks, bool are_unsaid)
{
    json_decref(self->stacks);
    self->stacks = json_incref(stacks);
    self->are_stacks_unsaid = are_unsaid && json_array_size(stacks) > 0;
}

static void on_survey(void *context, survey_result found)
{
    inspector *self = context;
    answer(self, REQUEST_STACKS, "stacks", json_incref(found.stacks));
    if (stall_judge(&self->stall, found))
        keep_stacks(self, found.stacks, false);
    if (self->ranks->life->phase == PHASE_INSPECTING) {
        keep_stacks(self, found.stacks, true);
        lifecycle_tell(self->ranks->life, EVENT_INSPECTED);
    }
}

rankrun_status inspector_open(inspector *self)
{
    self->cpu_samples = calloc((size_t)self->ranks->count, sizeof *self->cpu_samples);
    if (!self->cpu_samples)
        return error_no_memory();
    self->survey = (survey){self->loop, on_survey, .context = self};
    self->stall = (stall_watch){
        self->loop, self->ranks->attempt->plan->settings, self->ranks, self->loading, on_suspicion, .context = self};
    self->service = (service){self->loop, self->endpoint, on_request, .context = self};
    service_open(&self->service);
    return RANKRUN_OK;
}

void inspector_close(inspector *self)
{
    service_close(&self->service);
    survey_close(&self->survey);
    keep_stacks(self, NULL, false);
    free(memory_take(&self->cpu_samples));
}

void inspector_begin_attempt(inspector *self)
{
    keep_stacks(self, NULL, false);
    stall_begin_attempt(&self->stall);
}
