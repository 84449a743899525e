/* Writes tensors as a safetensors file. */
#pragma once

#include "base/tensor.h"

typedef struct {
    const tensor_info *tensors;
    const rankrun_tensor *views; /* one for each tensor: only its `data`, `nbytes` and `device` are used */
    size_t count;
    rankrun_status (*read)(void *to, const void *from, size_t size_bytes); /* copies from that device to the host */
} save_source;

/* Whatever happens, `path` holds either its old contents or all of the new. Tied tensors load back tied, and what
 * could not be loaded back is refused. */
rankrun_status save_safetensors(const save_source *source, const char *path);
