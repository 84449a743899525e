/* Gathers what is known of an attempt's end, and says it. */
#include "supervision/summary.h"

#include <sys/wait.h>

#include "inspect/python_stack.h"
#include "io/say.h"
#include "launcher_api/base.h"
#include "process/child.h"
#include "report/failure.h"

/* The strongest rule is the last. */
static bool has_policy_flag(const config *settings)
{
    return settings->rule_count > 0 && settings->rules[settings->rule_count - 1].origin.kind == ORIGIN_FLAG;
}

/* What torch's error file has, or else the exception log. */
static phrase recorded_exception(const rank_table *ranks, int local_rank)
{
    phrase line = exception_read(ranks->attempt->error_file_fds[local_rank]);
    return *line.text ? line : ranks->each[local_rank].raised.line;
}

/* Adds what the failed rank or template left on stderr. A traceback there serves if it recorded no exception. */
static void add_stderr(output *streams, int child, int wait_status, phrase *exception, attempt_outcome *outcome)
{
    const char *printed = tracebacks_exception(output_tracebacks(streams, child), wait_status);
    outcome->was_only_printed = !*exception->text && printed;
    if (outcome->was_only_printed)
        *exception = text_quote(printed);
    outcome->stderr_tail = output_stderr_tail(streams, child);
}

/* A wrapper passes a signal on as a status. A write to a readonly tensor may have been a child's. */
static char *find_crash_stack(const attempt *ended, pid_t pid, int exit_status, const fault_message *fault)
{
    char *of_writer = fault ? crash_log_find(ended->crash_log_fd, fault->head.value) : NULL;
    int number = exit_status - EXIT_SIGNAL_BASE;
    bool is_fatal = number == SIGSEGV || number == SIGBUS || number == SIGABRT || number == SIGFPE || number == SIGILL;
    return !of_writer && (is_fatal || fault) ? crash_log_find(ended->crash_log_fd, pid) : of_writer;
}

static void say_ending(const lifecycle *life, const config *settings, const attempt_outcome *outcome, bool with_stacks)
{
    bool is_closed_pipe = life->reader_gone && life->failed_status == EXIT_SIGNAL_BASE + SIGPIPE;
    if (outcome->failed >= 0 && !is_closed_pipe)
        failure_say(outcome);
    if (*life->error)
        say(SAY_ERROR, "%s", life->error);
    if (outcome->failed < 0)
        failure_say_last_words(outcome);
    if (with_stacks) {
        say(SAY_ERROR, life->timed_out ? "when the time ran out, the ranks were here:"
                                       : "a rank that times out is seldom the one at fault; the others were here:");
        stacks_say(outcome->stacks);
    }

    if (life->stop_signal == SIGKILL)
        say(SAY_ERROR, "the launcher was killed, so the job's processes were too");
    else if (life->stop_signal != 0)
        say(SAY_NOTICE, "stopped by %s", child_signal_name(life->stop_signal).text);
    else if (life->timed_out)
        say(SAY_ERROR, "the job timed out after %gs, and was stopped; a larger \"timeout\" gives it longer",
            (double)settings->timeout.value_ms / 1000);
    else if (lifecycle_will_restart(life))
        say(SAY_NOTICE, "restarting the ranks (restart %d of %d)", life->attempt + 1, life->max_restarts);
}

void summary_write(rank_table *ranks, const inspector *seen, pid_t failed_template, report_file *report)
{
    const lifecycle *life = ranks->life;
    const attempt *ended = ranks->attempt;
    for (int i = 0; i < ranks->count; i++) {
        ranks->each[i].fault = ranks->server->connections[i].fault;
        ranks->each[i].gpu_readonly = ranks->server->connections[i].gpu_readonly;
    }
    /* Ranks that the launcher itself stopped have not failed. */
    int failed = life->blame < BLAME_SIGNALLED ? life->failed_rank : -1;
    phrase exception = {""};
    attempt_outcome outcome = {
        .attempt = ended->number,
        .first_rank = ended->plan->first_rank,
        .rank_count = ranks->count,
        .ranks = ranks->each,
        .started_ns = ended->started_ns,
        .ended_ns = clock_now_ns(),
        .master_port = ended->master_port,
        .has_policy_flag = has_policy_flag(ended->plan->settings),
        .failed = failed,
        .stderr_tail = "",
        .exception = exception.text,
        .log_folder = output_log_folder(ranks->output),
        .stall = seen->stall.record,
        .stacks = seen->stacks,
    };
    scoped_free char *crash_stack = NULL;
    if (failed >= 0) {
        const rank_outcome *rank = &ranks->each[failed];
        crash_stack = find_crash_stack(ended, rank->pid, child_exit_status(rank->wait_status), rank->fault);
        exception = recorded_exception(ranks, failed);
        add_stderr(ranks->output, failed, rank->wait_status, &exception, &outcome);
    } else if (*life->error && failed_template != 0) {
        crash_stack = find_crash_stack(ended, failed_template, life->failed_status, NULL);
        exception = exception_log_find(ended->exception_log_fd, failed_template).line;
        add_stderr(ranks->output, OUTPUT_TEMPLATE, W_EXITCODE(life->failed_status, 0), &exception, &outcome);
    }
    outcome.crash_stack = crash_stack;
    report_file_add_attempt(report, &outcome);
    say_ending(life, ended->plan->settings, &outcome, seen->are_stacks_unsaid);
}
