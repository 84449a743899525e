/* The groups that a rank uploads to its GPU for itself, since no other rank is to map that copy. */
#pragma once

#include "format/table.h"
#include "ipc/activity.h"
#include "ipc/manifest.h"

/* For a manifest on a GPU. It does nothing unless the group's grant names the snapshot or the model's files.
 * A private group becomes the region `own`. A readonly one becomes a new segment of the manifest, which its grant then
 * names. With no `own`, so does a private one, for another process to copy. */
rankrun_status upload_group(const table *layout, manifest *from, size_t group, rank_activity *activity, region *own);
