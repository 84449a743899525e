/* Makes the manifest that gives a bundle to another rank. A tensor is lent where it lies if the receiver is to share
 * it, or if its bundle has a segment of its own that can never change. Any other is copied, so that the receiver sees
 * it as of the send. */
#include "job/pack.h"

#include <stdlib.h>

#include "base/partition.h"
#include "base/rules.h"

/* A group of the manifest: the tensors with one policy that are lent from one of the bundle's groups, or copied. */
typedef struct {
    const bundle_group *lender; /* or NULL */
    rankrun_policy policy;
    uint64_t skip_bytes; /* how much of the lender's group lies before them */
} packed_group;

typedef struct {
    const rankrun_bundle *bundle;
    tensor_info *tensors;
    uint8_t *policies;
    uint32_t *group_of;
    uint64_t *offsets;
    packed_group *groups;
    size_t group_count;
    piece *pieces;
    bool lends_clones;
} packing;

static bool packing_open(packing *self, const rankrun_bundle *bundle)
{
    size_t tensors = bundle->table.tensor_count + 1, keys = (bundle->table.group_count + 1) * POLICY_SLOTS;
    *self = (packing){
        .bundle = bundle,
        .tensors = table_tensors(&bundle->table),
        .policies = calloc(tensors, sizeof *self->policies),
        .group_of = calloc(tensors, sizeof *self->group_of),
        .offsets = calloc(tensors, sizeof *self->offsets),
        .groups = calloc(keys, sizeof *self->groups),
        .pieces = calloc(tensors, sizeof *self->pieces),
    };
    return self->tensors && self->policies && self->group_of && self->offsets && self->groups && self->pieces;
}

static void packing_close(packing *self)
{
    free(self->pieces);
    free(self->groups);
    free(self->offsets);
    free(self->group_of);
    free(self->policies);
    free(self->tensors);
}

/* The bundle's group that the tensor is lent from, or NULL if it is copied. */
static const bundle_group *lender_of(const packing *self, size_t index)
{
    const table_entry *entry = &self->bundle->table.entries[index];
    const bundle_group *held = &self->bundle->groups[entry->group];
    rankrun_policy policy = self->policies[index];
    bool is_lent =
        held->grant.segment != GRANT_NO_SEGMENT && entry->nbytes > 0 &&
        (policy == RANKRUN_SHARED || (held->grant.policy == RANKRUN_READONLY && self->bundle->owns_segment)) &&
        (policy != RANKRUN_CLONE || self->lends_clones);
    return is_lent ? held : NULL;
}

/* Tensors are in one group if they have the same policy and the same lender, or none. */
static rankrun_status find_groups(packing *self)
{
    const table *held = &self->bundle->table;
    for (size_t i = 0; i < held->tensor_count; i++) {
        rankrun_policy own = self->bundle->tensors[i].policy;
        if (self->policies[i] == RANKRUN_SHARED && own != RANKRUN_SHARED)
            return error_set(RANKRUN_E_INVALID,
                             "tensor %s cannot be sent as shared, because the sender holds it as %s; make the bundle "
                             "shared, or send it under another policy",
                             text_quote(self->tensors[i].name).text, rankrun_policy_name(own));
        self->group_of[i] = (lender_of(self, i) ? held->entries[i].group + 1 : 0) * POLICY_SLOTS + self->policies[i];
    }
    return partition_by_key(self->group_of, held->tensor_count, (held->group_count + 1) * POLICY_SLOTS,
                            &self->group_count);
}

/* The receiver clones a lent group whole, with whatever lies between its tensors. A few scattered ones are cheaper to
 * copy here. */
static bool clones_are_most(const packing *self)
{
    uint64_t cloned_bytes = 0, other_bytes = 0;
    for (size_t i = 0; i < self->bundle->table.tensor_count; i++)
        *(self->policies[i] == RANKRUN_CLONE ? &cloned_bytes : &other_bytes) += self->tensors[i].nbytes;
    return cloned_bytes >= other_bytes;
}

static rankrun_status lay_out(packing *self, const char *rules, table *layout)
{
    const table *held = &self->bundle->table;
    rules_resolve(rules, self->tensors, held->tensor_count, self->policies);
    self->lends_clones = clones_are_most(self);
    rankrun_status status = find_groups(self);
    if (status != RANKRUN_OK)
        return status;
    for (size_t i = 0, met_count = 0; i < held->tensor_count; i++) {
        packed_group *group = &self->groups[self->group_of[i]];
        if (self->group_of[i] == met_count) /* its first tensor */
            self->groups[met_count++] = (packed_group){lender_of(self, i), self->policies[i], UINT64_MAX};
        group->skip_bytes =
            size_min(group->skip_bytes, held->entries[i].offset_bytes / LARGEST_PAGE_BYTES * LARGEST_PAGE_BYTES);
    }
    for (size_t i = 0; i < held->tensor_count; i++) {
        const packed_group *group = &self->groups[self->group_of[i]];
        self->offsets[i] = group->lender ? held->entries[i].offset_bytes - group->skip_bytes : TABLE_ANYWHERE;
    }
    return table_build_at(self->tensors, held->tensor_count, self->group_of, self->group_count, self->offsets, layout);
}

static rankrun_status copy_group(packing *self, const table *layout, uint32_t index, manifest *result)
{
    contents source = {.size_bytes = layout->group_bytes[index], .pieces = self->pieces};
    for (size_t i = 0; i < layout->tensor_count; i++) {
        const table_entry *entry = &layout->entries[i];
        if (entry->group == index && entry->owner == i && entry->nbytes > 0)
            self->pieces[source.piece_count++] =
                (piece){entry->offset_bytes, entry->nbytes, .memory = self->bundle->tensors[i].data};
    }
    rankrun_status status = self->bundle->backend->publish(&source, self->groups[index].policy, &self->bundle->device,
                                                           &result->segments[result->segment_count]);
    if (status == RANKRUN_OK)
        result->grants[index].segment = (int32_t)result->segment_count++;
    return status;
}

static rankrun_status lend_group(const packing *self, uint32_t index, manifest *result)
{
    const packed_group *group = &self->groups[index];
    manifest_grant *grant = &result->grants[index];
    grant->offset_bytes = group->lender->grant.offset_bytes + group->skip_bytes;
    for (uint32_t earlier = 0; earlier < index; earlier++) {
        const bundle_group *lender = self->groups[earlier].lender;
        if (lender && lender->grant.segment == group->lender->grant.segment) {
            grant->segment = result->grants[earlier].segment;
            return RANKRUN_OK;
        }
    }
    return manifest_add_segment(result, &self->bundle->segments[group->lender->grant.segment], &grant->segment);
}

static rankrun_status fill_manifest(packing *self, const table *layout, manifest *result)
{
    rankrun_status status = manifest_open(result, self->group_count, self->group_count);
    result->device = self->bundle->device;
    for (uint32_t i = 0; status == RANKRUN_OK && i < self->group_count; i++) {
        result->grants[i] = (manifest_grant){.segment = GRANT_NO_SEGMENT, .policy = self->groups[i].policy};
        if (layout->group_bytes[i] > 0)
            status = self->groups[i].lender ? lend_group(self, i, result) : copy_group(self, layout, i, result);
    }
    return status == RANKRUN_OK ? table_export(layout, &result->table_fd) : status;
}

rankrun_status bundle_pack(const rankrun_bundle *bundle, const char *rules, manifest *result)
{
    *result = MANIFEST_EMPTY;
    packing work;
    table layout = {0};
    rankrun_status status = packing_open(&work, bundle) ? lay_out(&work, rules, &layout) : error_no_memory();
    if (status == RANKRUN_OK)
        status = fill_manifest(&work, &layout, result);
    table_free(&layout);
    packing_close(&work);
    return status;
}
