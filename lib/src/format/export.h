/* Hands a checkpoint to another process, which has its table already: a list that says where each tensor lies, and each
 * file, open. The receiver needs no access to the paths, and the files may be removed or replaced meanwhile. */
#pragma once

#include "format/checkpoint.h"
#include "memory/backend.h"

/* Part 0 is the list, and part 1 the first file. */
rankrun_status checkpoint_export(const checkpoint *self, size_t part, segment *result);

/* `parts` starts with the list, and must outlive the result, which has places and files but no tensors. */
rankrun_status checkpoint_import(const segment *parts, size_t most_parts, size_t tensor_count, checkpoint *result);
