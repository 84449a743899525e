/* Signals each Python thread of interest, and collects the answers. It looks for them every moment, since to watch
 * the pipes would take a descriptor for each process. */
#include "inspect/survey.h"

#include <string.h>
#include <sys/syscall.h>

#include "inspect/family.h"
#include "io/safe_text.h"

enum {
    TICK_MS = 2,
    ANSWER_MS = 500,
    RUNNABLE_ANSWER_MS = 5000 /* for a process that may only be waiting for a CPU */
};

typedef enum {
    SUBJECT_QUEUED, /* a process serves one thread at a time, and none that has the signal blocked */
    SUBJECT_ASKED,
    SUBJECT_DONE
} subject_stage;

/* One thread. */
typedef struct {
    stack_kind kind;
    int rank;
    process_info info; /* its state is '\0' if it has ended */
    pid_t thread;
    stack_pipe pipe;
    subject_stage stage;
    buffer dump;
    phrase remark;
} subject;

static subject *subject_at(const survey *self, size_t index)
{
    return (subject *)self->subjects.items + index;
}

static void add_subject(survey *self, const subject *added)
{
    if (self->status == RANKRUN_OK)
        self->status = array_append(&self->subjects, added, sizeof *added);
}

/* ---- Asking ---- */

/* pause() and sigsuspend() would return, and the program go on as if its own signal had come. */
static bool can_answer(const subject *self)
{
    phrase channel = procfs_wait_channel(self->thread);
    return self->pipe.number >= 0 && self->info.state != 'T' && self->info.state != 't' &&
           !strstr(channel.text, "sys_pause") && !strstr(channel.text, "sigsuspend");
}

static void ask(subject *self)
{
    signal_state handling = procfs_read_signal(self->info.pid, self->thread, STACK_SIGNAL);
    if (!can_answer(self) || (handling.is_known && !handling.is_caught) ||
        (handling.is_blocked && self->kind == STACK_OF_THREAD)) {
        self->stage = SUBJECT_DONE;
    } else if (!handling.is_blocked) {
        stack_pipe_read(self->info.pid, self->pipe, &self->dump); /* a late answer to an earlier survey */
        buffer_free(&self->dump);
        self->stage =
            syscall(SYS_tgkill, self->info.pid, self->thread, STACK_SIGNAL) == 0 ? SUBJECT_ASKED : SUBJECT_DONE;
    }
}

static void listen_to(subject *self)
{
    bool has_pipe = stack_pipe_read(self->info.pid, self->pipe, &self->dump);
    int ending = self->dump.size_bytes > 0 ? self->dump.data[self->dump.size_bytes - 1] : 0;
    if (!has_pipe && !procfs_read_process(self->info.pid, &self->info))
        self->info.state = '\0';
    if (!has_pipe || ending == STACK_WHOLE)
        self->stage = SUBJECT_DONE;
    else if (ending == STACK_TORN)
        self->stage = SUBJECT_QUEUED;
}

static void note_thread(pid_t thread, void *threads)
{
    array_append(threads, &thread, sizeof thread);
}

/* The newest come first: the many threads of a native pool tend to be older than Python's. */
static void add_threads(survey *self, subject process)
{
    scoped(array_free) array threads = {0};
    procfs_list_folder(process.info.pid, "task", note_thread, &threads);
    for (size_t i = threads.count; i-- > 0;) {
        pid_t thread = ((pid_t *)threads.items)[i];
        if (thread != process.thread)
            add_subject(self, &(subject){STACK_OF_THREAD, process.rank, process.info, thread, .pipe = process.pipe});
    }
}

static bool has_turn(const survey *self, size_t index)
{
    const subject *own = subject_at(self, index);
    return own->kind != STACK_OF_THREAD || own[-1].info.pid != own->info.pid || own[-1].stage == SUBJECT_DONE;
}

static void advance(survey *self, size_t index)
{
    subject *each = subject_at(self, index);
    if (each->stage == SUBJECT_QUEUED) {
        if (has_turn(self, index))
            ask(each);
    } else if (each->stage != SUBJECT_DONE) {
        listen_to(each);
        if (each->stage == SUBJECT_DONE && each->kind != STACK_OF_THREAD &&
            python_stack_awaits_thread(each->dump.data, each->dump.size_bytes))
            add_threads(self, *each);
    }
}

static bool is_worth_waiting_for(const subject *self, int64_t elapsed_ms)
{
    if (self->stage == SUBJECT_DONE || elapsed_ms < ANSWER_MS)
        return self->stage != SUBJECT_DONE;
    process_info now;
    return elapsed_ms < RUNNABLE_ANSWER_MS && self->stage == SUBJECT_ASKED && procfs_read_process(self->thread, &now) &&
           now.state == 'R';
}

/* ---- The result ---- */

static void print_kernels_view(const subject *self, FILE *out)
{
    fputs("  ", out);
    if (self->kind == STACK_OF_CHILD) {
        safe_text_print(self->info.name, strlen(self->info.name), out);
        fputs(": ", out);
    }
    fprintf(out, "no Python stack; it is %s", procfs_state_name(self->info.state));
    phrase channel = procfs_wait_channel(self->info.pid);
    if (*channel.text && strchr("SD", self->info.state))
        fprintf(out, ", in the kernel's %s", channel.text);
    fputc('\n', out);
}

/* "" if there is nothing to say of it; NULL if memory ran out. */
static char *describe(const subject *self)
{
    text_stream out;
    if (!text_stream_open(&out))
        return NULL;
    python_stack_print(self->dump.data, self->dump.size_bytes, out.file);
    if (ftell(out.file) == 0 && self->kind != STACK_OF_THREAD && self->info.state)
        print_kernels_view(self, out.file);
    if (*self->remark.text)
        fprintf(out.file, "  %s\n", self->remark.text);
    return text_stream_finish(&out);
}

static bool shows_debugger(const char *text)
{
    for (const char *end; (end = strchr(text, '\n')); text = end + 1) {
        phrase tail; /* a frame's file name and function are at its end */
        size_t length = size_min((size_t)(end - text), sizeof tail.text - 1);
        snprintf(tail.text, sizeof tail.text, "%.*s", (int)length, end - length);
        if (debugger_waits_in(tail.text))
            return true;
    }
    return false;
}

static survey_result summarise(const survey *self)
{
    survey_result result = {0};
    stack_sample *samples = calloc(self->subjects.count + 1, sizeof *samples);
    size_t count = 0;
    bool is_whole = samples && self->status == RANKRUN_OK;
    for (size_t i = 0; is_whole && i < self->subjects.count; i++) {
        const subject *each = subject_at(self, i);
        scoped_free char *text = describe(each);
        is_whole = text != NULL;
        if (!text || !*text)
            continue;
        result.has_debugger |= each->info.state == 't' || shows_debugger(text);
        samples[count++] = (stack_sample){each->kind, each->rank, each->info.pid, memory_take(&text)};
    }
    result.stacks = is_whole ? stacks_group(samples, count) : NULL;
    while (count > 0)
        free(samples[--count].text);
    free(samples);
    return result;
}

static void on_tick(void *context)
{
    survey *self = context;
    int64_t elapsed_ms = (clock_now_ns() - self->started_ns) / NS_PER_MS;
    bool must_wait = false;
    for (size_t i = 0; i < self->subjects.count; i++) {
        advance(self, i);
        must_wait = must_wait || is_worth_waiting_for(subject_at(self, i), elapsed_ms);
    }
    if (must_wait) {
        loop_arm(self->loop, &self->tick, deadline_after_ms(TICK_MS));
        return;
    }
    survey_result result = summarise(self);
    survey_close(self);
    self->on_done(self->context, result);
    json_decref(result.stacks);
}

/* ---- The start ---- */

static void add_member(survey *self, const survey_target *target, const family_member *member)
{
    subject added = {STACK_OF_CHILD, target->rank, member->info, member->info.pid, .pipe = member->pipe};
    if (member->role == MEMBER_PROGRAM) {
        added.kind = target->rank < 0 ? STACK_OF_TEMPLATE : STACK_OF_RANK;
        added.remark = target->remark;
    }
    if (member->role != MEMBER_WRAPPER)
        add_subject(self, &added);
}

static void add_targets(survey *self, const survey_target *targets, size_t count)
{
    pid_t *leaders = targets ? calloc(count + 1, sizeof *leaders) : NULL;
    self->status = leaders ? RANKRUN_OK : error_no_memory();
    if (!leaders)
        return;
    for (size_t i = 0; i < count; i++) {
        const survey_target *each = &targets[i];
        if (each->has_ended)
            add_subject(self, &(subject){STACK_OF_RANK, each->rank, .info.pid = each->pid, .stage = SUBJECT_DONE,
                                         .remark = each->remark});
        else
            leaders[i] = each->pid;
    }
    scoped(array_free) array members = {0};
    if (self->status == RANKRUN_OK)
        self->status = family_list(leaders, count, &members);
    free(leaders);
    for (size_t i = 0; i < members.count; i++) {
        const family_member *member = (family_member *)members.items + i;
        add_member(self, &targets[member->leader], member);
    }
}

void survey_start(survey *self, const survey_target *targets, size_t count)
{
    add_targets(self, targets, count);
    self->tick = (timer){.expired = on_tick, .context = self};
    for (size_t i = 0; i < self->subjects.count; i++)
        advance(self, i);
    self->started_ns = clock_now_ns();
    loop_arm(self->loop, &self->tick, deadline_after_ms(TICK_MS));
}

void survey_close(survey *self)
{
    if (survey_is_running(self))
        loop_arm(self->loop, &self->tick, NO_DEADLINE);
    for (size_t i = 0; i < self->subjects.count; i++)
        buffer_free(&subject_at(self, i)->dump);
    array_free(&self->subjects);
}
