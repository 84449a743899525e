/* Blocks: whole GPU allocations at an address in this process, of the plain kind or the virtual memory API's.
 * Each call needs the block's GPU current. */
#pragma once

#include "cuda/toolkit/device.h"

typedef struct {
    char *base;
    uint64_t size_bytes; /* rounded up */
    int ordinal;
    bool is_vmm;
} block;

/* New memory is uninitialised. */
rankrun_status block_allocate(int ordinal, uint64_t size_bytes, block *result);

/* The same, for memory that can be made read-only. If `exported_fd` is not NULL it gets a descriptor, which keeps the
 * memory alive on its own. */
rankrun_status block_allocate_vmm(int ordinal, uint64_t size_bytes, block *result, int *exported_fd);

/* Maps an exported block for GPU `ordinal`. The mapping does not need the descriptor to stay open. */
rankrun_status block_import(int fd, uint64_t size_bytes, int ordinal, bool is_writable, block *result);

/* For blocks of the virtual memory API. */
rankrun_status block_protect(const block *self, bool is_writable);

/* No work that uses the block may be left on the GPU. An empty block is ignored. */
void block_free(block *self);
