/* Where data lies in memory that other ranks may map too, in terms that mean the same in each of them. */
#pragma once

#include <stdint.h>

/* All zeros for private memory. */
typedef struct {
    uint64_t inode;
    uint64_t offset_bytes;
} shared_address;
