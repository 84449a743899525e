/* Reads a checkpoint's tensors into host memory, or lists them for an upload. */
#pragma once

#include "format/checkpoint.h"
#include "format/table.h"
#include "memory/host.h"

#define GROUP_ABSENT UINT64_MAX

/* `layout` is a table of the checkpoint's tensors, and `group_offsets` says where each of its groups lies in the
 * draft, or GROUP_ABSENT. Only the progress callback of `hooks` is used. One file is open at a time. */
rankrun_status checkpoint_read(const checkpoint *source, const table *layout, const uint64_t *group_offsets,
                               const contents *hooks, host_draft *draft);

/* Contents that lie in a checkpoint's files, which are open. All zeros is empty. */
typedef struct {
    contents all;
    const checkpoint *source;
    int *fds; /* for each file; -1 if no piece is in it */
} open_pieces;

/* Takes what checkpoint_read() does. The result has the pieces of `others` too, and must be closed in every case. */
rankrun_status open_pieces_list(const checkpoint *source, const table *layout, const uint64_t *group_offsets,
                                const contents *others, open_pieces *result);

/* checkpoint_verify_file() for each open file. */
rankrun_status open_pieces_verify(const open_pieces *self);

void open_pieces_close(open_pieces *self);
