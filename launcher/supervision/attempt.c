/* Sets each attempt up, and sums it up when it has ended. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include "base/exit.h"
#include "base/scoped.h"
#include "collectives/collectives.h"
#include "io/say.h"
#include "report/exception.h"
#include "report/failure.h"
#include "supervision/port.h"
#include "supervision/state.h"

static void note_error(supervisor *self, lifecycle_event_kind kind, int exit_status)
{
    if (!*self->error)
        snprintf(self->error, sizeof self->error, "%s", rankrun_last_error());
    lifecycle_step(&self->life, (lifecycle_event){.kind = kind, .status = exit_status});
}

void attempt_break(supervisor *self, int exit_status)
{
    note_error(self, EVENT_BROKEN, exit_status);
}

void attempt_fail(supervisor *self, int exit_status)
{
    note_error(self, EVENT_TEMPLATE_FAILED, exit_status);
}

static rankrun_status open_control_block(supervisor *self)
{
    const plan *planned = self->plan;
    node_shape shape = {
        .local_size = planned->local_size,
        .node_count = self->job->place.node_count,
        .node_rank = self->job->place.node_rank,
        .restart_count = self->job->place.first_restart_count + self->life.attempt,
        .rules_bytes = planned->rules_bytes,
        .collective_bytes = collectives_area_bytes(planned->local_size),
    };
    scoped_fd fd = -1;
    rankrun_status status = control_block_create(&shape, &self->control_block, &fd);
    if (status != RANKRUN_OK)
        return status;
    self->control_block_fd = fcntl(fd, F_DUPFD_CLOEXEC, self->link_fd);
    if (self->control_block_fd < 0)
        self->control_block_fd = fd_take(&fd);
    memcpy(self->control_block.rules, planned->rules, planned->rules_bytes);
    for (int i = 0; i < planned->local_size; i++) {
        self->control_block.slots[i].rules_offset_bytes = plan_class_of(planned, i)->rules_offset_bytes;
        self->control_block.slots[i].device = plan_class_of(planned, i)->device;
    }
    return RANKRUN_OK;
}

/* The last attempt's port is given up only afterwards, so that this one's is another. */
static rankrun_status choose_port(supervisor *self)
{
    scoped_fd last_claim = fd_take(&self->port_claim_fd);
    self->master_port = self->job->place.master_port;
    return self->master_port == 0 ? port_claim(&self->master_port, &self->port_claim_fd) : RANKRUN_OK;
}

static rankrun_status refresh_model(supervisor *self)
{
    static faults found;
    bool changed = false;
    phrase path = text_quote(self->job->layout.has_model ? self->job->settings.model.value : "");
    rankrun_status status = setup_refresh_model(self->job, &changed, &found);
    if (found.count > 0) {
        faults_say(&found);
        return error_set(RANKRUN_E_INVALID, "cannot restart: %s has changed, and cannot be used as it is now",
                         path.text);
    }
    if (changed) {
        say(SAY_NOTICE, "%s has changed, so this attempt starts from the newer checkpoint", path.text);
        depot_close(&self->depot);
    }
    return status;
}

/* There is one for the job, since a template may serve every attempt. */
static rankrun_status open_exception_log(supervisor *self)
{
    if (self->exception_log_fd >= 0)
        return ftruncate(self->exception_log_fd, 0) == 0 ? RANKRUN_OK : error_system("cannot empty the exception log");
    phrase path;
    self->exception_log_fd = exception_log_create(&path);
    if (self->exception_log_fd < 0)
        return error_system("cannot create the exception log");
    env_list_set(&self->job->launch.common_env, EXCEPTION_LOG_VARIABLE, path.text);
    return env_list_settle(&self->job->launch.common_env);
}

static rankrun_status open_attempt(supervisor *self)
{
    rankrun_status status = self->life.attempt > 0 ? refresh_model(self) : RANKRUN_OK;
    if (status == RANKRUN_OK && !self->depot.layout)
        status = depot_open(&self->depot, &self->job->layout);
    if (status == RANKRUN_OK)
        status = open_control_block(self);
    if (status == RANKRUN_OK)
        status = open_exception_log(self);
    if (status == RANKRUN_OK)
        status = helpers_load(self);
    return status == RANKRUN_OK ? choose_port(self) : status;
}

void attempt_begin(supervisor *self)
{
    for (int i = 0; i < self->plan->local_size; i++) {
        self->links[i] = (rank_link){.owner = self, .local_rank = i, .control.fd = -1, .error_file_fd = -1};
        self->ranks[i] = (rank_outcome){.missed_peer = -1};
    }
    self->started_count = 0;
    self->error[0] = '\0';
    self->started_ns = clock_now_ns();
    self->oom_kills = machine_count_oom_kills();
    output_begin_attempt(self->output, self->life.attempt);
    self->is_starting = open_attempt(self) == RANKRUN_OK;
    if (!self->is_starting)
        attempt_break(self, EXIT_LAUNCHER_FAILED);
    say(SAY_DETAIL, "attempt %d of run %s, with master port %d", self->life.attempt, text_quote(self->run_id).text,
        self->master_port);
}

static void say_ending(supervisor *self, const attempt_outcome *outcome)
{
    const lifecycle *life = &self->life;
    bool is_closed_pipe = life->reader_gone && life->failed_status == EXIT_SIGNAL_BASE + SIGPIPE;
    if (outcome->failed >= 0 && !is_closed_pipe)
        failure_say(outcome);
    if (*self->error)
        say(SAY_ERROR, "%s", self->error);
    if (outcome->failed < 0)
        failure_say_last_words(outcome);

    if (life->stop_signal == SIGKILL)
        say(SAY_ERROR, "the launcher was killed, so the job's processes were too");
    else if (life->stop_signal != 0)
        say(SAY_NOTICE, "stopped by %s", child_signal_name(life->stop_signal).text);
    else if (life->timed_out)
        say(SAY_ERROR, "the job timed out after %gs, and was stopped; a larger \"timeout\" gives it longer",
            (double)self->job->settings.timeout.value_ms / 1000);
    else if (lifecycle_will_restart(life))
        say(SAY_NOTICE, "restarting the ranks (restart %d of %d)", life->attempt + 1, life->max_restarts);
}

/* The strongest rule is the last. */
static bool has_policy_flag(const config *settings)
{
    return settings->rule_count > 0 && settings->rules[settings->rule_count - 1].origin.kind == ORIGIN_FLAG;
}

/* What a rank or the template recorded, in torch's error file or the log; or else what it printed. */
static phrase find_exception(supervisor *self, int failed, bool *was_only_printed)
{
    bool is_rank = failed != OUTPUT_TEMPLATE;
    phrase line = exception_read(is_rank ? self->links[failed].error_file_fd : -1);
    if (!*line.text)
        line = (is_rank ? self->ranks[failed].raised : exception_log_find(self->exception_log_fd, self->template.group))
                   .line;
    int wait_status = is_rank ? self->ranks[failed].wait_status : W_EXITCODE(self->life.failed_status, 0);
    const char *printed = tracebacks_exception(output_tracebacks(self->output, failed), wait_status);
    *was_only_printed = !*line.text && printed;
    return *was_only_printed ? text_quote(printed) : line;
}

void attempt_end(supervisor *self)
{
    output_end_attempt(self->output);
    /* Ranks that the launcher itself stopped have not failed. */
    int failed = self->life.blame < BLAME_SIGNALLED ? self->life.failed_rank : -1;
    bool has_last_words = failed >= 0 || (*self->error && self->template.has_failed), was_only_printed = false;
    int speaker = failed >= 0 ? failed : OUTPUT_TEMPLATE;
    phrase exception = has_last_words ? find_exception(self, speaker, &was_only_printed) : (phrase){""};
    attempt_outcome outcome = {
        .attempt = self->life.attempt,
        .first_rank = self->plan->first_rank,
        .rank_count = self->plan->local_size,
        .ranks = self->ranks,
        .started_ns = self->started_ns,
        .ended_ns = clock_now_ns(),
        .master_port = self->master_port,
        .has_policy_flag = has_policy_flag(&self->job->settings),
        .failed = failed,
        .stderr_tail = has_last_words ? output_stderr_tail(self->output, speaker) : "",
        .exception = exception.text,
        .was_only_printed = was_only_printed,
        .log_folder = output_log_folder(self->output),
    };
    record_add_attempt(self->record, &outcome);
    say_ending(self, &outcome);

    for (int i = 0; i < self->plan->local_size; i++) {
        service_close(&self->links[i]);
        fd_close(&self->links[i].error_file_fd);
        free(memory_take(&self->ranks[i].fault));
    }
    spool_close(&self->spool);
    control_block_close(&self->control_block);
    fd_close(&self->control_block_fd);
}
