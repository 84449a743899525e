/* Writes the job's outcome as JSON. */
#include "report/report_file.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>

#include "io/files.h"
#include "io/json_text.h"
#include "io/say.h"
#include "io/writable.h"
#include "launcher_api/base.h"
#include "process/child.h"
#include "report/failure.h"

static bool holds_something_else(const char *path)
{
    struct stat file;
    char start[2];
    return stat(path, &file) == 0 && S_ISREG(file.st_mode) && io_read_text(path, start, sizeof start) > 0 &&
           *start != '{';
}

/* Reopening a stream that is redirected to a file would empty it. */
static int stream_named(const char *path)
{
    return strcmp(path, "/dev/stdout") == 0 ? STDOUT_FILENO : strcmp(path, "/dev/stderr") == 0 ? STDERR_FILENO : -1;
}

static rankrun_status explain_other_file(const char *path)
{
    return error_set(RANKRUN_E_INVALID, "--report: %s exists and is not a report; name another file, or remove it",
                     text_quote(path).text);
}

static rankrun_status explain_unwritable(const char *path)
{
    return error_system("--report: cannot write to %s", text_quote(path).text);
}

/* It opens nothing: the reader of a pipe would take the close for the end. */
static bool is_writable(const char *path)
{
    struct stat file;
    if (stat(path, &file) < 0)
        return errno == ENOENT && writable_parent(path);
    errno = EISDIR;
    return !S_ISDIR(file.st_mode) && access(path, W_OK) == 0;
}

rankrun_status report_file_check(const char *path)
{
    if (!path || stream_named(path) >= 0)
        return RANKRUN_OK;
    if (holds_something_else(path))
        return explain_other_file(path);
    return is_writable(path) ? RANKRUN_OK : explain_unwritable(path);
}

rankrun_status report_file_open(report_file *self, const char *path)
{
    *self = (report_file){.path = path, .fd = -1, .started_ns = clock_now_ns()};
    if (!path)
        return RANKRUN_OK;
    int stream = stream_named(path);
    if (stream < 0 && holds_something_else(path))
        return explain_other_file(path);
    self->fd = stream >= 0 ? fcntl(stream, F_DUPFD_CLOEXEC, 0)
                           : open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOCTTY, 0666);
    if (self->fd < 0)
        return explain_unwritable(path);
    struct stat file;
    self->is_file = stream < 0 && fstat(self->fd, &file) == 0 && S_ISREG(file.st_mode);
    self->attempts = json_array();
    return self->attempts ? RANKRUN_OK : error_no_memory();
}

static json_t *signal_or_null(int signal_number)
{
    return signal_number != 0 ? json_string(child_signal_name(signal_number).text) : json_null();
}

static json_t *describe_rank(const report_file *self, const attempt_outcome *outcome, int local_rank)
{
    const rank_outcome *rank = &outcome->ranks[local_rank];
    json_t *object = json_pack("{si si sb}", "rank", outcome->first_rank + local_rank, "local_rank", local_rank,
                               "started", rank->pid != 0);
    if (rank->pid == 0)
        return object;
    json_t *ending = json_pack(
        "{si si so so so sb so so sI}", "pid", rank->pid, "exit_status", child_exit_status(rank->wait_status), "signal",
        signal_or_null(WIFSIGNALED(rank->wait_status) ? WTERMSIG(rank->wait_status) : 0), "signal_sent",
        signal_or_null(rank->signal_sent), "missed_peer",
        rank->missed_peer >= 0 ? json_integer(rank->missed_peer) : json_null(), "out_of_memory",
        rank->was_out_of_memory, "start_s", json_seconds(rank->started_ns - self->started_ns), "duration_s",
        json_seconds(rank->ended_ns - rank->started_ns), "peak_memory_bytes", (json_int_t)rank->peak_memory_bytes);
    return json_merge(object, ending);
}

static json_t *describe_failure(const report_file *self, const attempt_outcome *outcome)
{
    if (outcome->failed < 0)
        return json_null();
    json_t *object = describe_rank(self, outcome, outcome->failed);
    json_t *words = json_pack(
        "{so so so so so}", "host", json_text_or_null(failure_host_name().text), "message",
        json_text_or_null(failure_summarise(outcome).text), "exception", json_text_or_null(outcome->exception),
        "stderr_tail", json_text_or_null(outcome->stderr_tail), "stack", json_text_or_null(outcome->crash_stack));
    return json_merge(object, words);
}

static json_t *describe_stall(const report_file *self, const stall_record *stall)
{
    if (stall->count == 0)
        return json_null();
    return json_pack("{si so so}", "count", stall->count, "start_s", json_seconds(stall->began_ns - self->started_ns),
                     "duration_s", json_seconds(stall->found_ns - stall->began_ns));
}

void report_file_add_attempt(report_file *self, const attempt_outcome *outcome)
{
    if (!self->path)
        return;
    json_t *ranks = json_array();
    for (int i = 0; i < outcome->rank_count; i++)
        ranks = json_append(ranks, describe_rank(self, outcome, i));
    json_t *attempt =
        json_pack("{si so so si so so so sO? so}", "attempt", outcome->attempt, "start_s",
                  json_seconds(outcome->started_ns - self->started_ns), "duration_s",
                  json_seconds(outcome->ended_ns - outcome->started_ns), "master_port", outcome->master_port,
                  "first_failure", describe_failure(self, outcome), "template_exception",
                  json_text_or_null(outcome->failed < 0 ? outcome->exception : ""), "stall",
                  describe_stall(self, &outcome->stall), "stacks", outcome->stacks, "ranks", ranks);
    self->is_incomplete |= json_array_append_new(self->attempts, attempt) < 0;
}

static json_t *describe_losses(void)
{
    json_t *losses = json_array();
    for (size_t i = 0; say_loss_at(i); i++)
        losses = json_append(losses, json_text(say_loss_at(i)));
    return losses;
}

/* The job's programs may have removed the file since it was opened, or replaced it, or written to it. */
static rankrun_status write_text(report_file *self, const char *text, size_t size_bytes)
{
    if (self->is_file && !file_is_at(self->fd, self->path)) {
        if (holds_something_else(self->path))
            return error_set(RANKRUN_E_INVALID, "cannot write the report %s: the job has put another file there",
                             text_quote(self->path).text);
        fd_close(&self->fd);
        self->fd = file_create(self->path, O_WRONLY | O_NONBLOCK);
    }
    bool is_ready =
        self->fd >= 0 && (!self->is_file || (ftruncate(self->fd, 0) == 0 && lseek(self->fd, 0, SEEK_SET) == 0));
    if (!is_ready || !io_write_all(self->fd, text, size_bytes) || !file_confirm_writes(self->fd))
        return error_system("cannot write the report %s", text_quote(self->path).text);
    return RANKRUN_OK;
}

bool report_file_write(report_file *self, const job_ending *ending)
{
    static const char *const outcomes[] = {
        [OUTCOME_ERROR] = "error",     [OUTCOME_SUCCEEDED] = "succeeded", [OUTCOME_FAILED] = "failed",
        [OUTCOME_STOPPED] = "stopped", [OUTCOME_TIMED_OUT] = "timed_out",
    };
    if (!self->path)
        return true;
    int64_t elapsed_ns = clock_now_ns() - self->started_ns;
    json_t *last = json_array_get(self->attempts, json_array_size(self->attempts) - 1);
    json_t *report =
        json_pack("{si ss si so so so so si si so so sO? sO? sO? sO? sO}", "version", REPORT_VERSION, "outcome",
                  outcomes[ending->outcome], "exit_status", ending->exit_status, "error",
                  json_text_or_null(*ending->error ? ending->error : say_loss_at(0)), "write_errors", describe_losses(),
                  "run_id", json_text_or_null(ending->run_id), "host", json_text_or_null(failure_host_name().text),
                  "node_rank", ending->node_rank, "world_size", ending->world_size, "started_at",
                  json_utc_time(time(NULL) - elapsed_ns / NS_PER_S), "duration_s", json_seconds(elapsed_ns),
                  "first_failure", json_object_get(last, "first_failure"), "stall", json_object_get(last, "stall"),
                  "stacks", json_object_get(last, "stacks"), "kept", ending->kept, "attempts", self->attempts);
    size_t size_bytes = 0;
    char *text = report && !self->is_incomplete ? json_dump_line(report, &size_bytes) : NULL;
    rankrun_status status = text ? write_text(self, text, size_bytes) : error_no_memory();
    free(text);
    json_decref(report);
    if (status != RANKRUN_OK)
        say(SAY_ERROR, "%s", rankrun_last_error());
    return status == RANKRUN_OK;
}

void report_file_write_error(report_file *self, int exit_status, const char *error)
{
    if (self->fd < 0) /* none was asked for, or the failure to open it has been reported */
        return;
    signal(SIGXFSZ, SIG_IGN); /* a refused job has not blocked it yet */
    report_file_write(self, &(job_ending){.outcome = OUTCOME_ERROR, .exit_status = exit_status, .error = error});
}

void report_file_close(report_file *self)
{
    fd_close(&self->fd);
    json_decref(self->attempts);
    self->attempts = NULL;
}
