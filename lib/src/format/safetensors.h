/* The constants of the safetensors format. A file is the length of its header, the header in JSON, and then
 * the tensors' bytes. */
#pragma once

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are little-endian, and are used as they are");

enum {
    SAFETENSORS_LENGTH_BYTES = 8,
    SAFETENSORS_MAX_HEADER_BYTES = 100000000
};

#define SAFETENSORS_METADATA "__metadata__"

/* This key of the metadata names a framework, and so never records a tie. */
#define SAFETENSORS_FORMAT_KEY "format"
