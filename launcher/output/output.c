/* Decides where each child's stdout and stderr go, and keeps the streams through the job's attempts. */
#include "output/output.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>

#include "io/say.h"
#include "launcher_api/base.h"
#include "output/prefix.h"
#include "output/progress.h"
#include "output/stream.h"

typedef enum {
    STREAM_OUT,
    STREAM_ERR,
    STREAM_KINDS
} stream_kind;

static const char *const stream_names[STREAM_KINDS] = {"stdout", "stderr"};
static const int own_fds[STREAM_KINDS] = {STDOUT_FILENO, STDERR_FILENO};

struct output {
    loop *events;
    const config *settings;
    int rank_count;
    outlet outlets[STREAM_KINDS];
    int outlet_count; /* 1 if both kinds land in the same place, where their lines must not mix either */
    logs logs;
    writer messages;
    progress load;
    char **tags;      /* by local rank */
    stream streams[]; /* the template's pair, then each rank's */
};

static outlet *outlet_for(output *self, stream_kind kind)
{
    return &self->outlets[self->outlet_count == 1 ? STREAM_OUT : kind];
}

static stream *streams_of(output *self, int local_rank)
{
    return &self->streams[(ptrdiff_t)(local_rank - OUTPUT_TEMPLATE) * STREAM_KINDS];
}

static stream *streams_end(output *self)
{
    return streams_of(self, self->rank_count);
}

static bool is_chosen(const streams_setting *choice, int local_rank, stream_kind kind)
{
    return range_set_contains(kind == STREAM_OUT ? &choice->stdout_ranks : &choice->stderr_ranks, local_rank);
}

static bool is_rank_shown(const config *settings, int local_rank, stream_kind kind)
{
    const range_set *filter = &settings->local_ranks_filter.set;
    if (filter->count > 0 && !range_set_contains(filter, local_rank))
        return false;
    return !is_chosen(&settings->redirects, local_rank, kind) || is_chosen(&settings->tee, local_rank, kind);
}

/* The template's output stands for every rank's, so it is shown if any rank's is. */
static bool is_shown(const output *self, int local_rank, stream_kind kind)
{
    if (local_rank != OUTPUT_TEMPLATE)
        return is_rank_shown(self->settings, local_rank, kind);
    for (int rank = 0; rank < self->rank_count; rank++) {
        if (is_rank_shown(self->settings, rank, kind))
            return true;
    }
    return false;
}

static route choose_route(output *self, int local_rank, stream_kind kind)
{
    route way = {.pace = PACE_LINES, .tag = "", .is_stderr = kind == STREAM_ERR};
    if (!is_shown(self, local_rank, kind))
        return way;
    way.outlet = outlet_for(self, kind);
    int mode = self->settings->output.value;
    if (mode == OUTPUT_RAW) {
        way.pace = PACE_RAW;
        return way;
    }
    if (self->rank_count == 1 && self->outlet_count > 1 && !way.outlet->console.sink.terminal)
        way.pace = PACE_EAGER;
    if (local_rank == OUTPUT_TEMPLATE && mode == OUTPUT_TAGGED)
        way.tag = "[template] ";
    else if (local_rank != OUTPUT_TEMPLATE &&
             (mode == OUTPUT_TAGGED || is_chosen(&self->settings->tee, local_rank, kind)))
        way.tag = self->tags[local_rank];
    return way;
}

static void end_stream(stream *ending)
{
    stream_drain(ending);
    stream_close(ending);
}

static rankrun_status connect_stream(output *self, int local_rank, stream_kind kind, int *child_fd)
{
    stream *connected = &streams_of(self, local_rank)[kind];
    end_stream(connected);
    log_close(&connected->log);
    stream_forget(connected);

    route way = choose_route(self, local_rank, kind);
    if (self->logs.folder) {
        rankrun_status status = log_open(&self->logs, local_rank, stream_names[kind], &way.log);
        if (status != RANKRUN_OK)
            return status;
    } else if (way.pace == PACE_RAW) {
        *child_fd = fcntl(own_fds[kind], F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
        return *child_fd >= 0 ? RANKRUN_OK : error_system("cannot pass %s on", stream_names[kind]);
    }
    return stream_open(connected, self->events, &way, child_fd);
}

rankrun_status output_connect(output *self, int local_rank, int fds[2])
{
    fds[STREAM_OUT] = fds[STREAM_ERR] = -1;
    rankrun_status status = connect_stream(self, local_rank, STREAM_OUT, &fds[STREAM_OUT]);
    if (status == RANKRUN_OK)
        status = connect_stream(self, local_rank, STREAM_ERR, &fds[STREAM_ERR]);
    if (status != RANKRUN_OK) {
        fd_close(&fds[STREAM_OUT]);
        stream_close(&streams_of(self, local_rank)[STREAM_OUT]);
    }
    return status;
}

void output_begin_attempt(output *self, int attempt)
{
    self->logs.attempt = attempt;
    for (stream *each = streams_of(self, 0); each < streams_end(self); each++)
        stream_forget(each);
}

void output_rank_exited(output *self, int local_rank)
{
    for (int kind = 0; kind < STREAM_KINDS; kind++) {
        stream *left = &streams_of(self, local_rank)[kind];
        if (local_rank == OUTPUT_TEMPLATE)
            stream_settle(left); /* it may outlive the last attempt, whose end does this for the ranks */
        else
            stream_drain(left);
    }
}

void output_end_attempt(output *self)
{
    for (stream *each = self->streams; each < streams_of(self, 0); each++)
        stream_settle(each);
    for (stream *each = streams_of(self, 0); each < streams_end(self); each++) {
        end_stream(each);
        log_close(&each->log);
    }
}

const char *output_stderr_tail(output *self, int local_rank)
{
    static char text[TAIL_TEXT_BYTES];
    tail_text(&streams_of(self, local_rank)[STREAM_ERR].tail, OUTPUT_TAIL_LINES, text);
    return text;
}

static const stream *last_written(output *self, int local_rank)
{
    const stream *pair = streams_of(self, local_rank);
    return &pair[pair[STREAM_ERR].read_ns > pair[STREAM_OUT].read_ns ? STREAM_ERR : STREAM_OUT];
}

const char *output_last_line(output *self, int local_rank)
{
    static char text[TAIL_TEXT_BYTES];
    tail_text(&last_written(self, local_rank)->tail, 1, text);
    return text;
}

int64_t output_last_write_ns(output *self, int local_rank)
{
    return last_written(self, local_rank)->read_ns;
}

bool output_shows_prompt(output *self)
{
    static char line[TAIL_TEXT_BYTES];
    for (const stream *each = self->streams; each < streams_end(self); each++) {
        tail_text(&each->tail, 1, line);
        if (debugger_prompts_with(line))
            return true;
    }
    return false;
}

bool output_holds_ranks_up(output *self)
{
    for (stream_kind kind = 0; kind < STREAM_KINDS; kind++) {
        struct pollfd own = {own_fds[kind], POLLOUT, 0};
        if (!TAILQ_EMPTY(&outlet_for(self, kind)->waiting) ||
            (self->settings->output.value == OUTPUT_RAW && poll(&own, 1, 0) == 0))
            return true;
    }
    return false;
}

tracebacks *output_tracebacks(output *self, int local_rank)
{
    return &streams_of(self, local_rank)[STREAM_ERR].tracebacks;
}

const char *output_log_folder(const output *self)
{
    return self->logs.folder;
}

void output_resize(output *self)
{
    for (stream *each = self->streams; each < streams_end(self); each++)
        stream_resize(each);
}

void output_progress(output *self, uint64_t done_bytes, uint64_t total_bytes)
{
    /* Under `raw` the ranks write to the terminal themselves, and may have written on the progress bar's line. */
    if (self->settings->output.value != OUTPUT_RAW && self->settings->verbosity >= SAY_NOTICE)
        progress_update(&self->load, done_bytes, total_bytes);
}

void output_progress_end(output *self)
{
    progress_end(&self->load);
}

bool output_is_flushed(const output *self)
{
    return self->outlets[STREAM_OUT].console.sink.queue.size_bytes == 0 &&
           self->outlets[STREAM_ERR].console.sink.queue.size_bytes == 0;
}

bool output_reader_closed(const output *self)
{
    return self->outlets[STREAM_OUT].console.sink.closed || self->outlets[STREAM_ERR].console.sink.closed;
}

static void sink_changed(void *context)
{
    output *self = context;
    for (int i = 0; i < self->outlet_count; i++) {
        outlet *changed = &self->outlets[i];
        for (stream *each = self->streams; changed->console.sink.closed && each < streams_end(self); each++) {
            if (each->outlet == changed)
                end_stream(each);
        }
        outlet_resume(changed);
    }
}

static void write_message(void *context, const char *text, size_t size_bytes)
{
    writer_write(context, text, size_bytes);
}

static rankrun_status open_outlets(output *self)
{
    bool same_place = sink_same_place(STDOUT_FILENO, STDERR_FILENO);
    for (int kind = 0; kind < (same_place ? 1 : STREAM_KINDS); kind++) {
        outlet *opened = &self->outlets[self->outlet_count++];
        TAILQ_INIT(&opened->waiting);
        rankrun_status status =
            sink_open(&opened->console.sink, self->events, own_fds[kind], stream_names[kind], sink_changed, self);
        if (status != RANKRUN_OK)
            return status;
    }
    return RANKRUN_OK;
}

/* Without --log-dir, logs are kept only if a stream that the user asked to have in a file would go nowhere else. */
static bool keeps_logs(const config *settings, int rank_count)
{
    if (settings->log_dir.value)
        return strcmp(settings->log_dir.value, "/dev/null") != 0;
    for (int rank = 0; rank < rank_count; rank++) {
        for (stream_kind kind = 0; kind < STREAM_KINDS; kind++) {
            bool wanted = is_chosen(&settings->redirects, rank, kind) || is_chosen(&settings->tee, rank, kind);
            if (wanted && !is_rank_shown(settings, rank, kind))
                return true;
        }
    }
    return false;
}

rankrun_status output_check_logs(const config *settings, int rank_count)
{
    return keeps_logs(settings, rank_count) ? logs_check(settings->log_dir.value) : RANKRUN_OK;
}

static rankrun_status open_logs(output *self, const char *run_id)
{
    const char *root = self->settings->log_dir.value;
    if (!keeps_logs(self->settings, self->rank_count))
        return RANKRUN_OK;
    rankrun_status status = logs_open(&self->logs, root, run_id);
    if (status == RANKRUN_OK)
        say(root ? SAY_DETAIL : SAY_NOTICE, "the ranks' logs are in %s", text_quote(self->logs.folder).text);
    return status;
}

static rankrun_status make_tags(output *self, int first_rank)
{
    const char *template = self->settings->log_line_prefix_template.value;
    self->tags = calloc((size_t)self->rank_count, sizeof *self->tags);
    for (int i = 0; self->tags && i < self->rank_count; i++) {
        self->tags[i] =
            prefix_expand(template ? template : "[rank ${rank}] ", self->settings->role.value, first_rank + i, i);
        if (!self->tags[i])
            return error_no_memory();
    }
    return self->tags ? RANKRUN_OK : error_no_memory();
}

rankrun_status output_open(loop *events, const config *settings, const char *run_id, int rank_count, int first_rank,
                           output **opened)
{
    *opened = NULL;
    output *self = calloc(1, sizeof *self + ((size_t)rank_count + 1) * STREAM_KINDS * sizeof(stream));
    if (!self)
        return error_no_memory();
    self->events = events;
    self->settings = settings;
    self->rank_count = rank_count;

    rankrun_status status = make_tags(self, first_rank);
    if (status == RANKRUN_OK)
        status = open_outlets(self);
    if (status == RANKRUN_OK) {
        console *for_messages = &outlet_for(self, STREAM_ERR)->console;
        writer_start(&self->messages, for_messages, PACE_EAGER, "");
        progress_start(&self->load, for_messages);
        say_redirect(write_message, &self->messages);
        status = open_logs(self, run_id);
    }
    if (status != RANKRUN_OK) {
        output_close(self);
        return status;
    }
    *opened = self;
    return RANKRUN_OK;
}

void output_close(output *self)
{
    if (!self)
        return;
    progress_end(&self->load);
    for (stream *each = self->streams; each < streams_end(self); each++) {
        stream_close(each);
        log_close(&each->log);
        stream_forget(each);
    }
    if (!output_is_flushed(self))
        say_loss("the end of the job's output was dropped, because its reader did not take it in time");
    for (int i = 0; i < self->outlet_count; i++)
        sink_confirm(&self->outlets[i].console.sink);
    say_redirect(NULL, NULL);
    for (int i = 0; i < self->outlet_count; i++)
        sink_close(&self->outlets[i].console.sink);
    logs_close(&self->logs);
    for (int i = 0; self->tags && i < self->rank_count; i++)
        free(self->tags[i]);
    free(self->tags);
    free(self);
}
