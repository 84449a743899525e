/* Decides which buffers a rank gets, and when. */
#include "keep/keeper.h"

#include <string.h>

#include "io/say.h"
#include "placement/limits.h"

#define SMALL_GROWTH_BYTES (64 * KIB) /* not worth a look at the machine's memory */

static kept_step *newest_step(keeper *self)
{
    return &self->steps[self->newest];
}

static kept_step *other_step(keeper *self)
{
    return &self->steps[1 - self->newest];
}

static bool has_folder(const keeper *self)
{
    return self->plan->settings->keep_dir.value != NULL;
}

rankrun_status keeper_open(keeper *self)
{
    self->progress = calloc((size_t)self->plan->local_size, sizeof *self->progress);
    rankrun_status status = self->progress ? RANKRUN_OK : error_no_memory();
    for (int i = 0; i < KEEP_STEPS && status == RANKRUN_OK; i++)
        status = step_open(&self->steps[i], self->plan->local_size);
    return status == RANKRUN_OK ? archive_open(&self->archive, self->plan) : status;
}

void keeper_close(keeper *self)
{
    archive_close(&self->archive);
    for (int i = 0; i < KEEP_STEPS; i++)
        step_close(&self->steps[i]);
    free(memory_take(&self->progress));
}

static void end_filling(keeper *self)
{
    self->is_filling = self->is_abandoned = false;
    memset(self->progress, 0, (size_t)self->plan->local_size * sizeof *self->progress);
}

void keeper_begin_attempt(keeper *self)
{
    end_filling(self);
    self->disagreement = self->archive.read_failure = (error_message){0};
}

/* A rank that has not finished the step being filled: one that is gone, if there is such. Otherwise -1. */
static int find_unfinished(const keeper *self)
{
    int found = -1;
    for (int i = 0; i < self->plan->local_size; i++) {
        if (self->progress[i] != KEEPING_FINISHED && (found < 0 || control_block_is_gone(self->shared, i)))
            found = i;
    }
    return found;
}

/* ---- Keeping ---- */

static rankrun_status check_number(keeper *self, int local_rank, int64_t number)
{
    int first_rank = self->plan->first_rank;
    if (self->is_filling && number != other_step(self)->number) {
        error_format(
            "the ranks disagree: rank %d keeps step %lld, and rank %d step %lld; every rank must keep the same steps",
            first_rank + self->first_keeper, (long long)other_step(self)->number, first_rank + local_rank,
            (long long)number);
        self->disagreement = protocol_error(RANKRUN_E_INVALID);
        control_block_announce_publication(self->shared);
        return RANKRUN_E_INVALID;
    }
    if (self->is_filling || number >= self->archive.newest_step)
        return RANKRUN_OK;
    return error_set(
        RANKRUN_E_INVALID,
        "cannot keep step %lld, since keep_dir %s has step %lld; call restore and go on from there, or name "
        "another folder to start afresh",
        (long long)number, text_quote(self->archive.folder.path).text, (long long)self->archive.newest_step);
}

static void warn_of_missing_folder(keeper *self)
{
    if (!self->has_warned && !has_folder(self) && (self->is_under_torchrun || self->plan->place->node_count > 1))
        say(SAY_NOTICE, "across nodes or under torchrun, only keep_dir survives a restart, and this job has none; add "
                        "--keep-dir with a folder that every node sees");
    self->has_warned = true;
}

/* Memory is measured once for each step, since what the ranks have been granted may not have been touched yet. */
static bool has_room(keeper *self, uint64_t size_bytes)
{
    if (self->room_bytes == UINT64_MAX)
        self->room_bytes = limits_available_bytes("");
    return size_bytes <= self->room_bytes;
}

static void begin_step(keeper *self, int local_rank, int64_t number)
{
    kept_step *step = other_step(self);
    self->room_bytes = UINT64_MAX;
    if (self->archive.subject == step)
        archive_let_go(&self->archive, has_room(self, step_size_bytes(step)));
    step_reset(step, number);
    step->repeat =
        newest_step(self)->is_whole && newest_step(self)->number == number ? newest_step(self)->repeat + 1 : 0;
    self->first_keeper = local_rank;
    self->is_filling = true;
}

static rankrun_status size_buffer(keeper *self, step_buffer *buffer, uint64_t size_bytes)
{
    uint64_t growth_bytes = size_bytes - size_min(size_bytes, buffer->size_bytes);
    if (growth_bytes <= SMALL_GROWTH_BYTES)
        return step_buffer_resize(buffer, size_bytes);
    if (!has_room(self, growth_bytes))
        return error_set(RANKRUN_E_LIMIT,
                         "it needs %s more memory, and %s is available; the node holds two steps, and a third while "
                         "restored tensors live, so drop those, keep less, or raise the memory limit",
                         text_bytes(growth_bytes).text, text_bytes(self->room_bytes).text);
    self->room_bytes -= growth_bytes;
    return step_buffer_resize(buffer, size_bytes);
}

static rankrun_status grant_buffers(keeper *self, int local_rank, const keep_message *request, keeper_grant *grant)
{
    int64_t number = (int64_t)request->head.serial;
    if (!self->is_filling)
        begin_step(self, local_rank, number);
    self->progress[local_rank] = KEEPING_BEGUN;
    rankrun_status status = RANKRUN_OK;
    for (state_part part = local_rank == 0 ? PART_COMMON : PART_OWN; part < PART_COUNT && status == RANKRUN_OK; part++)
        status = size_buffer(self, step_buffer_of(other_step(self), part, local_rank), request->size_bytes[part]);
    if (status != RANKRUN_OK)
        return error_wrap(status, "cannot keep step %lld", (long long)number);
    *grant = (keeper_grant){KEEP_BUFFERS, 1 - self->newest, other_step(self)};
    return RANKRUN_OK;
}

static void make_whole(keeper *self)
{
    self->newest = 1 - self->newest;
    newest_step(self)->is_whole = true;
    /* If the program has gone back, the step that it left must not come to disk and pass for the newer. */
    other_step(self)->is_whole &= other_step(self)->number < newest_step(self)->number;
    bool is_due = self->call_count % (uint64_t)self->plan->settings->keep_every.value == 0;
    if (is_due && has_folder(self) && !self->archive.is_closing)
        archive_write(&self->archive, newest_step(self));
}

static void note_finished(keeper *self, int local_rank)
{
    self->progress[local_rank] = KEEPING_FINISHED;
    if (find_unfinished(self) >= 0)
        return;
    self->call_count++;
    if (!self->is_abandoned)
        make_whole(self);
    end_filling(self);
    control_block_announce_publication(self->shared);
}

rankrun_status keeper_begin_keep(keeper *self, int local_rank, const keep_message *request, keeper_grant *grant)
{
    *grant = (keeper_grant){.result = KEEP_WAIT};
    if (self->disagreement.head.value != RANKRUN_OK)
        return protocol_take_error(&self->disagreement, sizeof self->disagreement);
    if (self->progress[local_rank] == KEEPING_BEGUN && (int64_t)request->head.serial != other_step(self)->number) {
        self->is_abandoned = true;
        note_finished(self, local_rank);
    }
    if (self->progress[local_rank] == KEEPING_FINISHED) {
        int awaited = find_unfinished(self);
        if (!control_block_is_gone(self->shared, awaited))
            return RANKRUN_OK;
        rankrun_status status = control_block_report_gone(self->shared, local_rank, awaited);
        return error_wrap(status, "step %lld was never finished", (long long)other_step(self)->number);
    }
    warn_of_missing_folder(self);
    if (archive_is_reading(&self->archive))
        return RANKRUN_OK;
    rankrun_status status = check_number(self, local_rank, (int64_t)request->head.serial);
    return status == RANKRUN_OK ? grant_buffers(self, local_rank, request, grant) : status;
}

rankrun_status keeper_finish_keep(keeper *self, int local_rank)
{
    if (self->progress[local_rank] != KEEPING_BEGUN)
        return protocol_mismatch();
    note_finished(self, local_rank);
    return RANKRUN_OK;
}

void keeper_warn_of_unfinished(const keeper *self)
{
    if (self->is_filling && self->progress[find_unfinished(self)] == KEEPING_NOT_BEGUN)
        say(SAY_ERROR, "step %lld was not kept, since rank %d never called keep for it; every rank must",
            (long long)self->steps[1 - self->newest].number, self->plan->first_rank + find_unfinished(self));
}

/* ---- Restoring ---- */

rankrun_status keeper_restore(keeper *self, int local_rank, keeper_grant *grant)
{
    *grant = (keeper_grant){.result = KEEP_WAIT};
    /* The others may yet finish the step that this rank has, and would then restore that. */
    if (self->progress[local_rank] == KEEPING_FINISHED && self->disagreement.head.value == RANKRUN_OK &&
        !control_block_is_gone(self->shared, find_unfinished(self)))
        return RANKRUN_OK;
    kept_step *step = newest_step(self);
    if (step->is_whole) {
        *grant = (keeper_grant){KEEP_BUFFERS, self->newest, step};
        return step_seal(step);
    }
    if (self->archive.newest_step == RANKRUN_NO_STEP) {
        grant->result = KEEP_NOTHING;
        return RANKRUN_OK;
    }
    /* A step that is being filled may become whole at any moment, and must not find the other half read. */
    if (self->is_filling)
        return error_set(RANKRUN_E_INVALID,
                         "rank %d has begun to keep without restoring; every rank must call restore first",
                         self->plan->first_rank + self->first_keeper);
    return archive_is_busy(&self->archive) ? RANKRUN_OK : archive_read(&self->archive, step);
}

/* ---- The disk ---- */

void keeper_note_exit(keeper *self, int wait_status)
{
    archive_note_exit(&self->archive, wait_status);
    if (self->shared->header)
        control_block_announce_publication(self->shared);
}

bool keeper_save(keeper *self)
{
    if (!has_folder(self))
        return true;
    if (!self->archive.is_closing)
        archive_begin_closing(&self->archive, newest_step(self));
    kept_step *in_order[] = {newest_step(self), other_step(self)};
    for (size_t i = 0; i < COUNT_OF(in_order) && !archive_is_busy(&self->archive); i++) {
        if (in_order[i]->is_whole && !in_order[i]->is_on_disk && !in_order[i]->is_given_up)
            archive_write(&self->archive, in_order[i]);
    }
    return !archive_is_busy(&self->archive) || archive_is_reading(&self->archive);
}

static json_t *step_or_null(int64_t number)
{
    return number != RANKRUN_NO_STEP ? json_integer(number) : json_null();
}

json_t *keeper_describe(const keeper *self)
{
    const kept_step *step = &self->steps[self->newest];
    return json_pack("{so so}", "memory_step", step_or_null(step->is_whole ? step->number : RANKRUN_NO_STEP),
                     "disk_step", step_or_null(self->archive.newest_step));
}
