/* Composes the header of a safetensors file, and so decides where each tensor lies in it. */
#pragma once

#include "base/array.h"
#include "base/tensor.h"

/* All zeros is one that file_plan_free() accepts. */
typedef struct {
    array header;    /* of bytes, starting with the 8-byte length */
    uint32_t *order; /* the tensors that own their memory, as they follow the header with no gaps */
    size_t owner_count;
    uint64_t size_bytes; /* of the whole file */
} file_plan;

/* Tied tensors load back tied, and what could not be loaded back is refused. Free the result in every case. */
rankrun_status file_plan_make(const tensor_info *tensors, size_t count, file_plan *result);
void file_plan_free(file_plan *self);
