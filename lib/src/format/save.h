/* Writes tensors as a safetensors file. */
#pragma once

#include "base/tensor.h"

/* The tensors to save. The callbacks are called only for tensors that own their memory and are not empty. */
typedef struct {
    const tensor_info *tensors;
    size_t count;

    /* Where a tensor is in host memory. If this is NULL or returns NULL, `read` is used. */
    const void *(*address)(size_t index, void *context);

    /* Copies a range of a tensor to the host. */
    rankrun_status (*read)(size_t index, uint64_t offset_bytes, void *to, size_t size_bytes, void *context);

    void *context;
} save_source;

/* Whatever happens, `path` holds either its old contents or all of the new. Tied tensors load back tied, and what
 * could not be loaded back is refused. */
rankrun_status save_safetensors(const save_source *source, const char *path);
