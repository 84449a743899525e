/* The disk's side of keeping: which step goes to keep_dir and when, what comes back from there, and what the user is
 * told of it. It does one thing at a time. */
#pragma once

#include "keep/disk_task.h"

/* All zeros is that of a job with no keep_dir, but for `newest_step`. */
typedef struct {
    keep_folder folder;
    int64_t newest_step; /* that counts in the folder, or RANKRUN_NO_STEP */
    disk_task task;
    kept_step *subject; /* of the task; NULL once that holds another step */
    bool is_cancelled;
    bool is_closing; /* the job is ending, so a write that fails has no later one to make up for it */
    unsigned skip_count;
    bool has_warned_of_node;
    error_message read_failure; /* its value is RANKRUN_OK if there was none */
} archive;

rankrun_status archive_open(archive *self, const plan *planned);
void archive_close(archive *self);

static inline bool archive_is_busy(const archive *self)
{
    return self->task.pid != 0;
}

static inline bool archive_is_reading(const archive *self)
{
    return archive_is_busy(self) && self->task.work == DISK_READ;
}

/* Starts to write a whole step, or else says why that is skipped. */
void archive_write(archive *self, kept_step *step);

/* The step that is being written is about to be reused. With `has_memory`, the write goes on with the old buffers, and
 * the step gets new ones. Otherwise the write is given up. */
void archive_let_go(archive *self, bool has_memory);

/* Starts to read the newest step into `into`, which becomes whole if that succeeds. A failure is returned from then on.
 */
rankrun_status archive_read(archive *self, kept_step *into);

/* Call it when `task.pid` has ended. */
void archive_note_exit(archive *self, int wait_status);

/* The job is ending, so a task that would delay the writing of the newest step is cancelled. */
void archive_begin_closing(archive *self, const kept_step *newest);

/* Ends a write that there is no more time for, and reports the loss. */
void archive_give_up(archive *self);
