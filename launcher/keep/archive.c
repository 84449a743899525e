/* Starts the disk's tasks, and acts on their results. */
#include "keep/archive.h"

#include "io/say.h"

rankrun_status archive_open(archive *self, const plan *planned)
{
    *self = (archive){.newest_step = RANKRUN_NO_STEP};
    return planned->settings->keep_dir.value ? folder_open(&self->folder, planned, &self->newest_step) : RANKRUN_OK;
}

void archive_close(archive *self)
{
    folder_close(&self->folder);
}

/* The reason is this thread's last error. A disk that stays full or slow is reported less and less often. */
static void report_unwritten(archive *self, int64_t step_number, kept_step *step)
{
    phrase folder = text_quote(self->folder.path);
    if (self->is_closing) {
        if (step)
            step->is_given_up = true;
        if (step_number >= self->newest_step)
            say_loss("step %lld was not written to %s: %s", (long long)step_number, folder.text, rankrun_last_error());
        return;
    }
    unsigned count = ++self->skip_count;
    char tally[48] = "";
    if (count > 1)
        snprintf(tally, sizeof tally, " (%u such steps so far)", count);
    if ((count & (count - 1)) == 0)
        say(SAY_ERROR, "step %lld was not written to %s: %s%s", (long long)step_number, folder.text,
            rankrun_last_error(), tally);
}

void archive_write(archive *self, kept_step *step)
{
    rankrun_status status =
        archive_is_busy(self)
            ? error_set(RANKRUN_E_TIMEOUT,
                        "the disk is still busy with step %lld; a larger \"keep_every\" gives it time",
                        (long long)self->task.step_number)
            : disk_task_start(&self->task, DISK_WRITE, &self->folder, step);
    if (status == RANKRUN_OK)
        self->subject = step;
    else
        report_unwritten(self, step->number, step);
}

static void cancel(archive *self)
{
    disk_task_cancel(&self->task);
    self->is_cancelled = true;
    self->subject = NULL;
}

void archive_let_go(archive *self, bool has_memory)
{
    if (has_memory) {
        step_drop_buffers(memory_take(&self->subject));
        return;
    }
    cancel(self);
    error_format("its memory was needed for a later step; a write needs room for a third copy of the state");
    report_unwritten(self, self->task.step_number, NULL);
}

rankrun_status archive_read(archive *self, kept_step *into)
{
    if (self->read_failure.head.value != RANKRUN_OK)
        return protocol_take_error(&self->read_failure, sizeof self->read_failure);
    step_reset(into, self->newest_step);
    step_drop_buffers(into);
    rankrun_status status = RANKRUN_OK;
    for (size_t i = 0; i < into->buffer_count && status == RANKRUN_OK; i++)
        status = step_buffer_create(&into->buffers[i]);
    if (status == RANKRUN_OK)
        status = disk_task_start(&self->task, DISK_READ, &self->folder, into);
    if (status != RANKRUN_OK)
        return error_wrap(status, "cannot restore step %lld", (long long)self->newest_step);
    self->subject = into;
    return RANKRUN_OK;
}

static void finish_read(archive *self, kept_step *step, const disk_result *result)
{
    self->read_failure = result->failure;
    if (result->failure.head.value != RANKRUN_OK) {
        step_drop_buffers(step);
        say(SAY_ERROR, "%s", rankrun_last_error());
        return;
    }
    for (size_t i = 0; i < step->buffer_count; i++)
        step_buffer_measure(&step->buffers[i]);
    step->repeat = result->found.repeat;
    step->other_world_size = result->found.other_world_size;
    step->is_whole = step->is_on_disk = true;
    say(SAY_NOTICE, "restoring step %lld from %s, %s", (long long)step->number, text_quote(self->folder.path).text,
        result->found.origin.text);
}

static void finish_write(archive *self, int64_t step_number, kept_step *step, const disk_result *result)
{
    phrase folder = text_quote(self->folder.path);
    if (result->newest_step > self->newest_step)
        self->newest_step = result->newest_step;
    if (step)
        step->is_on_disk = true;
    say(SAY_DETAIL, "step %lld is written to %s", (long long)step_number, folder.text);
    if (result->absent_node >= 0 && !self->has_warned_of_node)
        say(SAY_ERROR,
            "node %d has not opened keep_dir %s, so no step there can count; all nodes must see the same folder",
            result->absent_node, folder.text);
    self->has_warned_of_node |= result->absent_node >= 0;
}

void archive_note_exit(archive *self, int wait_status)
{
    disk_task done = self->task;
    disk_result result = disk_task_finish(&self->task, wait_status);
    kept_step *step = memory_take(&self->subject);
    if (self->is_cancelled) {
        self->is_cancelled = false;
    } else if (done.work == DISK_READ) {
        finish_read(self, step, &result);
    } else if (result.failure.head.value != RANKRUN_OK) {
        report_unwritten(self, done.step_number, step);
    } else {
        finish_write(self, done.step_number, step, &result);
    }
}

/* Across nodes, an older step is worth finishing: it may be the last that all have. */
void archive_begin_closing(archive *self, const kept_step *newest)
{
    bool is_outdated = archive_is_busy(self) && self->subject != newest && self->folder.plan->place->node_count == 1;
    if (archive_is_reading(self) || is_outdated)
        cancel(self);
    self->is_closing = true;
}

void archive_give_up(archive *self)
{
    if (!archive_is_busy(self) || self->is_cancelled)
        return;
    cancel(self);
    error_format("the job had to end first; a larger \"grace\" gives the disk longer");
    if (self->task.work == DISK_WRITE)
        report_unwritten(self, self->task.step_number, NULL);
}
