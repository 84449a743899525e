/* Builds a bundle's table, and carries it between processes. */
#include "format/table.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/io.h"

enum {
    TABLE_MAGIC = 0x62547252, /* "RrTb" */
    TABLE_VERSION = 1,
    MAP_FROM_BYTES = 1 << 16 /* a smaller table is quicker to read than to map */
};

#define GROUP_MAX_BYTES ((uint64_t)1 << 48)

/* The block is this header, then the groups' sizes, the entries, the dimensions and the names. */
typedef struct {
    uint32_t magic;
    uint32_t version;
    uint32_t tensor_count;
    uint32_t group_count;
    uint64_t dim_count;
    uint64_t name_bytes;
} table_header;

static uint64_t block_bytes_of(const table_header *header)
{
    return sizeof *header + header->group_count * sizeof(uint64_t) + header->tensor_count * sizeof(table_entry) +
           header->dim_count * sizeof(int64_t) + header->name_bytes;
}

static void point_into_block(table *self)
{
    const table_header *header = self->block;
    self->tensor_count = header->tensor_count;
    self->group_count = header->group_count;
    self->group_bytes = (const uint64_t *)(header + 1);
    self->entries = (const table_entry *)(self->group_bytes + header->group_count);
    self->dims = (const int64_t *)(self->entries + header->tensor_count);
    self->names = (const char *)(self->dims + header->dim_count);
}

static void describe_tensors(table *self, const tensor_info *tensors, const uint32_t *group_of)
{
    uint64_t name_index = 0;
    uint32_t shape_index = 0;
    for (size_t i = 0; i < self->tensor_count; i++) {
        const tensor_info *tensor = &tensors[i];
        ((table_entry *)self->entries)[i] = (table_entry){
            .nbytes = tensor->nbytes,
            .name_index = name_index,
            .shape_index = shape_index,
            .owner = tensor->owner,
            .group = group_of ? group_of[tensor->owner] : 0,
            .dtype = (uint16_t)tensor->dtype,
            .ndim = (uint16_t)tensor->ndim,
        };
        for (int dim = 0; dim < tensor->ndim; dim++)
            ((int64_t *)self->dims)[shape_index++] = tensor->shape[dim];
        name_index = (uint64_t)(stpcpy((char *)self->names + name_index, tensor->name) + 1 - self->names);
    }
}

static bool place_tensors(table *self, const uint64_t *offsets)
{
    table_entry *entries = (table_entry *)self->entries;
    for (size_t i = 0; i < self->tensor_count; i++) {
        table_entry *entry = &entries[i];
        if (entry->owner != i || entry->nbytes == 0)
            continue;
        uint64_t *end = (uint64_t *)&self->group_bytes[entry->group];
        bool is_fixed = offsets && offsets[i] != TABLE_ANYWHERE;
        entry->offset_bytes = is_fixed ? offsets[i] : size_round_up(*end, TABLE_TENSOR_ALIGNMENT);
        if (!size_within(entry->offset_bytes, entry->nbytes, GROUP_MAX_BYTES))
            return false;
        if (entry->offset_bytes + entry->nbytes > *end)
            *end = entry->offset_bytes + entry->nbytes;
    }
    for (size_t i = 0; i < self->tensor_count; i++)
        entries[i].offset_bytes = entries[entries[i].owner].offset_bytes;
    return true;
}

rankrun_status table_build_at(const tensor_info *tensors, size_t count, const uint32_t *group_of, size_t group_count,
                              const uint64_t *offsets, table *result)
{
    if (count > TENSOR_MAX_COUNT)
        return error_set(RANKRUN_E_LIMIT, "a bundle may have %d tensors, not %zu", TENSOR_MAX_COUNT, count);
    if (group_count > TABLE_MAX_GROUPS)
        return error_set(RANKRUN_E_LIMIT, "the policies split the tensors into over %d groups", TABLE_MAX_GROUPS);
    table_header header = {TABLE_MAGIC, TABLE_VERSION, (uint32_t)count, (uint32_t)group_count, 0, 0};
    for (size_t i = 0; i < count; i++) {
        header.dim_count += (uint64_t)tensors[i].ndim;
        header.name_bytes += strlen(tensors[i].name) + 1;
    }
    table built = {.block_bytes = block_bytes_of(&header)};
    built.block = calloc(1, built.block_bytes);
    if (!built.block)
        return error_no_memory();
    memcpy(built.block, &header, sizeof header);
    point_into_block(&built);
    describe_tensors(&built, tensors, group_of);
    if (!place_tensors(&built, offsets)) {
        table_free(&built);
        return error_set(RANKRUN_E_LIMIT, "the tensors are too large for any memory");
    }
    *result = built;
    return RANKRUN_OK;
}

rankrun_status table_build(const tensor_info *tensors, size_t count, const uint32_t *group_of, size_t group_count,
                           table *result)
{
    return table_build_at(tensors, count, group_of, group_count, NULL, result);
}

rankrun_status table_export(const table *self, int *fd)
{
    *fd = io_memfd_sealed("rankrun-table", self->block, self->block_bytes);
    return *fd >= 0 ? RANKRUN_OK : error_system("cannot store the list of tensors");
}

static bool entry_is_sound(const table *self, const table_header *header, const table_entry *entry)
{
    uint64_t nbytes = 0;
    if (entry->name_index >= header->name_bytes || !size_within(entry->shape_index, entry->ndim, header->dim_count) ||
        entry->group >= self->group_count || entry->owner >= self->tensor_count)
        return false;
    const table_entry *owner = &self->entries[entry->owner];
    return tensor_measure(entry->dtype, entry->ndim, self->dims + entry->shape_index, &nbytes) == RANKRUN_OK &&
           nbytes == entry->nbytes && size_within(entry->offset_bytes, nbytes, self->group_bytes[entry->group]) &&
           owner->owner == entry->owner && owner->nbytes == nbytes && owner->group == entry->group;
}

static bool block_is_sound(table *self)
{
    const table_header *header = self->block;
    if (header->magic != TABLE_MAGIC || header->version != TABLE_VERSION || header->tensor_count > TENSOR_MAX_COUNT ||
        header->group_count > TABLE_MAX_GROUPS || header->dim_count > self->block_bytes ||
        header->name_bytes > self->block_bytes || block_bytes_of(header) != self->block_bytes)
        return false;
    point_into_block(self);
    if (header->name_bytes > 0 && self->names[header->name_bytes - 1] != '\0')
        return false;
    for (size_t i = 0; i < self->tensor_count; i++) {
        if (!entry_is_sound(self, header, &self->entries[i]))
            return false;
    }
    return true;
}

static bool fetch_block(int fd, table *self)
{
    struct stat status;
    if (!io_memfd_is_sound(fd, sizeof(table_header), true) || fstat(fd, &status) < 0)
        return false;
    self->block_bytes = (size_t)status.st_size;
    if (self->block_bytes < MAP_FROM_BYTES) {
        self->block = malloc(self->block_bytes);
        return self->block && io_read_at(fd, self->block, self->block_bytes, 0);
    }
    void *mapping = mmap(NULL, self->block_bytes, PROT_READ, MAP_PRIVATE, fd, 0);
    self->is_mapped = mapping != MAP_FAILED;
    self->block = self->is_mapped ? mapping : NULL;
    return self->is_mapped;
}

rankrun_status table_import(int fd, table *result)
{
    table imported = {0};
    rankrun_status status = RANKRUN_OK;
    if (!fetch_block(fd, &imported))
        status = error_system("cannot read the list of tensors");
    else if (!block_is_sound(&imported))
        status = error_set(RANKRUN_E_INVALID, "the list of tensors arrived damaged");
    if (status != RANKRUN_OK)
        table_free(&imported);
    *result = imported;
    return status;
}

tensor_info table_tensor(const table *self, size_t index)
{
    const table_entry *entry = &self->entries[index];
    return (tensor_info){
        .name = self->names + entry->name_index,
        .shape = self->dims + entry->shape_index,
        .nbytes = entry->nbytes,
        .dtype = entry->dtype,
        .ndim = entry->ndim,
        .owner = entry->owner,
    };
}

tensor_info *table_tensors(const table *self)
{
    tensor_info *tensors = calloc(self->tensor_count + 1, sizeof *tensors);
    for (size_t i = 0; tensors && i < self->tensor_count; i++)
        tensors[i] = table_tensor(self, i);
    return tensors;
}

void table_free(table *self)
{
    if (self->is_mapped)
        munmap(self->block, self->block_bytes);
    else
        free(self->block);
    *self = (table){0};
}
