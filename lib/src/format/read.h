/* Reads a checkpoint's tensors into host memory. */
#pragma once

#include "format/checkpoint.h"
#include "format/table.h"
#include "memory/host.h"

#define GROUP_ABSENT UINT64_MAX

/* `layout` is a table of the checkpoint's tensors, and `group_offsets` says where each of its groups lies in the
 * draft, or GROUP_ABSENT. Only the progress callback of `hooks` is used. One file is open at a time. */
rankrun_status checkpoint_read(const checkpoint *source, const table *layout, const uint64_t *group_offsets,
                               const contents *hooks, host_draft *draft);
