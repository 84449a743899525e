/* The constants and rules of the safetensors format. A file is the length of its header, the header in
 * JSON, and then the tensors' bytes. */
#pragma once

#include <string.h>

#include "base/tensor.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are little-endian, and are used as they are");

enum {
    SAFETENSORS_LENGTH_BYTES = 8,
    SAFETENSORS_MAX_HEADER_BYTES = 100000000
};

#define SAFETENSORS_METADATA "__metadata__"

/* This key of the metadata names a framework, and so never records a tie. */
#define SAFETENSORS_FORMAT_KEY "format"

/* A file records only the name of a tied tensor, so its dtype and shape must be its owner's. */
static inline bool safetensors_can_tie(const tensor_info *a, const tensor_info *b)
{
    return a->dtype == b->dtype && a->ndim == b->ndim &&
           (a->ndim == 0 || memcmp(a->shape, b->shape, (size_t)a->ndim * sizeof *a->shape) == 0);
}
