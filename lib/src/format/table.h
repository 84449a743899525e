/* A bundle's table: its tensors, and where each lies inside its group. A group is a run of memory that each rank
 * holds under one policy. The table is one block with no pointers, so it travels between processes as it is. */
#pragma once

#include "base/size.h"
#include "base/tensor.h"

enum {
    TABLE_MAX_GROUPS = 8192,
    TABLE_TENSOR_ALIGNMENT = 256
};

typedef struct {
    uint64_t offset_bytes; /* from the start of its group */
    uint64_t nbytes;
    uint64_t name_index;
    uint32_t shape_index;
    uint32_t owner; /* as in tensor_info */
    uint32_t group;
    uint16_t dtype;
    uint16_t ndim;
} table_entry;

/* All zeros is an empty table that table_free() accepts. The pointers lead into `block`. */
typedef struct {
    void *block;
    size_t block_bytes;
    bool is_mapped;
    size_t tensor_count;
    size_t group_count;
    const uint64_t *group_bytes; /* not rounded up to pages; 0 for a group of empty tensors */
    const table_entry *entries;
    const int64_t *dims;
    const char *names;
} table;

/* Lays tensors out, each in the group that `group_of` gives for its owner. A NULL `group_of` means group 0. Pure. */
rankrun_status table_build(const tensor_info *tensors, size_t count, const uint32_t *group_of, size_t group_count,
                           table *result);

#define TABLE_ANYWHERE UINT64_MAX

/* The same for tensors that may lie somewhere already: `offsets` gives each owner's place in its group, or
 * TABLE_ANYWHERE. A group has owners of one kind only. */
rankrun_status table_build_at(const tensor_info *tensors, size_t count, const uint32_t *group_of, size_t group_count,
                              const uint64_t *offsets, table *result);

/* Puts a copy of the table into a sealed memfd. */
rankrun_status table_export(const table *self, int *fd);

/* Reads and checks a table that another process exported. It does not keep `fd`. */
rankrun_status table_import(int fd, table *result);

tensor_info table_tensor(const table *self, size_t index);

/* Every tensor, in an array that the caller frees and that points into the table. NULL if memory runs out. */
tensor_info *table_tensors(const table *self);

void table_free(table *self);
