/* A bundle as one process holds it. Its reference count is in private memory, so a release, in a forked child too,
 * never affects another process. */
#pragma once

#include <sys/queue.h>

#include "format/checkpoint.h"
#include "format/table.h"
#include "ipc/activity.h"
#include "ipc/manifest.h"
#include "job/api.h"

typedef struct {
    region memory;
    manifest_grant grant; /* its segment is GRANT_NO_SEGMENT unless the group can be passed on without a copy */
    uint64_t inode;       /* of its segment, if that is shared host memory; otherwise 0 */
} bundle_group;

struct rankrun_bundle {
    table table;
    rankrun_tensor *tensors;
    bundle_group *groups;
    segment *segments; /* those that are kept; the others' descriptors are -1 */
    size_t segment_count;
    const backend *backend;
    device_id device;
    int sender;
    bool owns_segment;    /* this process made it: it has one group, and its segment holds nothing else */
    bool takes_job_rules; /* a rule in the job's flags or config can give one of its tensors another policy */

    /* Under process_lock(). */
    size_t references;
    rankrun_bundle **cache;             /* a pointer to this bundle, which its last release clears */
    LIST_ENTRY(rankrun_bundle) guarded; /* its place in the guard's list, or all zeros */
    LIST_ENTRY(rankrun_bundle) lending; /* its place in the list of bundles that have kept a segment, or all zeros */
    LIST_ENTRY(rankrun_bundle) on_gpu;  /* its place in the list of GPU bundles, or all zeros */
};

/* Both take the table, whatever the result. */

/* Attaches each group as granted. It takes the manifest's shared and readonly segments. */
rankrun_status bundle_attach(table *layout, manifest *from, const device_id *device, rankrun_bundle **result);

/* Makes a bundle of one group from private memory, which it takes too. */
rankrun_status bundle_adopt(table *layout, region memory, rankrun_policy policy, const device_id *device,
                            rankrun_bundle **result);

/* rankrun_bundle_load(), for a checkpoint that the caller has opened. */
rankrun_status bundle_read(const checkpoint *file, rankrun_policy policy, int device, rankrun_bundle **bundle);

/* Opens a manifest from another rank on `device`. It takes only the shared segments. */
rankrun_status bundle_unpack(manifest *from, const device_id *device, rankrun_bundle **result);

/* Opens a manifest that the launcher sent, on the device that it chose. It keeps the readonly segments, so that a
 * data loader's workers can be given them. An upload's progress is shown in `activity`. */
rankrun_status bundle_from_store(message *answer, bool takes_job_rules, rank_activity *activity,
                                 rankrun_bundle **result);
