/* An address in shared memory that means the same in every rank: the file's inode, and an offset into it. */
#pragma once

#include <stdint.h>

/* All zeros for private memory. */
typedef struct {
    uint64_t inode;
    uint64_t offset_bytes;
} shared_address;
