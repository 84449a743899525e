/* Copies a step between its buffers and keep_dir. Both calls take as long as the disk does. */
#pragma once

#include "keep/folder.h"
#include "keep/step.h"

/* Writes this node's part. After a failure, the folder is as it was. */
rankrun_status step_files_write(const keep_folder *folder, const kept_step *step);

/* What the manifests say of a step. */
typedef struct {
    int64_t repeat; /* these two as in kept_step */
    int other_world_size;
    phrase origin; /* when it was written, and by what command */
} step_findings;

/* Reads `common` and this node's `own` parts into the step's buffers, which must all exist, and checks them. The buffer
 * of a part that was not kept is left empty. */
rankrun_status step_files_read(const keep_folder *folder, const kept_step *step, step_findings *found);
