/* Copies into GPU memory. Each copy follows the program's own work on the default stream. */
#pragma once

#include "cuda/toolkit/device.h"

/* Writes `source` at `base` on the current GPU, whose ordinal is given. It returns once the GPU has finished, after a
 * failure too. */
rankrun_status fill_memory(char *base, int ordinal, const contents *source);

/* One copy, in any direction that the current GPU can reach, which has finished when this returns. */
rankrun_status fill_copy(void *to, const void *from, uint64_t size_bytes);
