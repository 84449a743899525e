/* Partitions: by key, and by refinement. */
#include "base/partition.h"

#include <stdlib.h>

#include "base/error.h"

struct part {
    uint32_t size;
    uint32_t marked_count;
    uint32_t successor; /* the part that its items move to */
};

/* `numbers` has a zero for each key. */
static size_t number_keys(uint32_t *keys, size_t item_count, uint32_t *numbers)
{
    uint32_t count = 0;
    for (size_t item = 0; item < item_count; item++) {
        uint32_t *number = &numbers[keys[item]];
        if (*number == 0)
            *number = ++count;
        keys[item] = *number - 1;
    }
    return count;
}

rankrun_status partition_by_key(uint32_t *keys, size_t item_count, size_t key_count, size_t *part_count)
{
    uint32_t *numbers = calloc(key_count + 1, sizeof *numbers);
    if (!numbers)
        return error_no_memory();
    *part_count = number_keys(keys, item_count, numbers);
    free(numbers);
    return RANKRUN_OK;
}

rankrun_status partition_create(size_t item_count, partition *result)
{
    /* No part is ever empty, so there are never more parts than items. */
    *result = (partition){
        .item_count = item_count,
        .part_count = item_count > 0,
        .part_of = calloc(item_count + 1, sizeof(uint32_t)),
        .first_item = calloc(item_count + 1, sizeof(uint32_t)),
        .parts = calloc(item_count + 1, sizeof(struct part)),
        .is_marked = calloc(item_count + 1, sizeof(bool)),
        .marked = calloc(item_count + 1, sizeof(uint32_t)),
    };
    if (!result->part_of || !result->first_item || !result->parts || !result->is_marked || !result->marked) {
        partition_free(result);
        return error_no_memory();
    }
    result->parts[0].size = (uint32_t)item_count;
    return RANKRUN_OK;
}

void partition_mark(partition *self, size_t item)
{
    if (self->is_marked[item])
        return;
    self->is_marked[item] = true;
    self->marked[self->marked_count++] = (uint32_t)item;
    self->parts[self->part_of[item]].marked_count++;
}

static void choose_successor(partition *self, uint32_t index)
{
    struct part *old = &self->parts[index];
    old->successor = index;
    if (old->marked_count < old->size) {
        old->successor = (uint32_t)self->part_count++;
        self->parts[old->successor].size = old->marked_count;
        old->size -= old->marked_count;
    }
    old->marked_count = 0;
}

void partition_split(partition *self)
{
    for (size_t i = 0; i < self->marked_count; i++) {
        uint32_t item = self->marked[i], index = self->part_of[item];
        if (self->parts[index].marked_count > 0)
            choose_successor(self, index);
        self->part_of[item] = self->parts[index].successor;
        self->is_marked[item] = false;
    }
    self->marked_count = 0;
}

void partition_finish(partition *self)
{
    number_keys(self->part_of, self->item_count, self->first_item); /* which is still all zeros */
    for (size_t item = self->item_count; item-- > 0;)
        self->first_item[self->part_of[item]] = (uint32_t)item;
}

void partition_free(partition *self)
{
    free(self->part_of);
    free(self->first_item);
    free(self->parts);
    free(self->is_marked);
    free(self->marked);
    *self = (partition){0};
}
