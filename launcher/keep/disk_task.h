/* A child process that writes or reads one step, so that no disk can hold the supervisor up. */
#pragma once

#include "keep/step_files.h"

typedef enum {
    DISK_WRITE,
    DISK_READ
} disk_work;

typedef struct {
    error_message failure; /* its value is RANKRUN_OK if there was none */
    int64_t newest_step;   /* after a write: the newest that counts in the folder */
    int absent_node;       /* after a write: as folder_find_absent_node() */
    step_findings found;   /* after a read */
} disk_result;

/* All zeros is an idle one. */
typedef struct {
    pid_t pid;
    disk_work work;
    int64_t step_number;
    disk_result *result; /* shared with the child */
} disk_task;

/* The child has its own references to the buffers. It must be idle. */
rankrun_status disk_task_start(disk_task *self, disk_work work, const keep_folder *folder, const kept_step *step);

/* Call it when `pid` has ended. A failure is this thread's last error too. */
disk_result disk_task_finish(disk_task *self, int wait_status);

/* Kills the child, if there is one. A write that has not yet been committed never will be. */
void disk_task_cancel(const disk_task *self);
