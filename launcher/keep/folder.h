/* keep_dir, whose layout docs/keep.md describes: which steps it holds, and the removal of old ones.
 *
 * Each node writes its part of a step to a subfolder with a temporary name, and then renames it. A step counts once
 * every node's subfolder is there. A node removes only its own, and from those only files with our names. */
#pragma once

#include <jansson.h>

#include "launcher_api/tensors.h"
#include "plan/plan.h"

#define KEEP_MANIFEST "manifest.json"
#define KEEP_COMMON_FILE "common.safetensors"
#define KEEP_OWN_FILE "rank-%d.safetensors"

enum {
    KEEP_FORMAT_VERSION = 1
};

typedef struct {
    const char *path;
    const plan *plan;
    int lock_fd;
} keep_folder;

/* Creates the folder, and locks this node's part of it. It gives the newest step that counts, which may be damaged, or
 * RANKRUN_NO_STEP. A folder that cannot be used is RANKRUN_E_INVALID. Close it in every case. */
rankrun_status folder_open(keep_folder *self, const plan *planned, int64_t *newest_step);
void folder_close(keep_folder *self);

/* Fails if folder_open() could not create it, and creates nothing. */
rankrun_status folder_check(const char *path);

file_path folder_step_path(const keep_folder *self, int64_t step);
file_path folder_node_path(const keep_folder *self, int64_t step, int node);

/* Creates this node's temporary subfolder of a step, empty, and gives its path. */
rankrun_status folder_begin_part(const keep_folder *self, int64_t step, file_path *path);
rankrun_status folder_commit_part(const keep_folder *self, int64_t step);
void folder_abandon_part(const keep_folder *self, int64_t step);

/* A node's manifest, with the fields that every reader needs checked. The message does not name the step. */
rankrun_status folder_read_manifest(const keep_folder *self, int64_t step, int node, json_t **fields);

/* A node of the job that has never locked this folder, and so does not see it; or -1. */
int folder_find_absent_node(const keep_folder *self);

/* Removes this node's parts of all older steps but one, and returns the newest that counts. */
int64_t folder_prune(const keep_folder *self);
