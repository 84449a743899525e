/* A bitmap of CPUs or NUMA nodes. */
#include "placement/mask.h"

#include <sched.h>

#include "config/range_set.h"
#include "launcher_api/base.h"

void mask_add(id_mask *self, int id)
{
    if (id >= 0 && id < MASK_BITS)
        self->words[id / MASK_WORD_BITS] |= 1UL << (id % MASK_WORD_BITS);
}

bool mask_has(const id_mask *self, int id)
{
    return id >= 0 && id < MASK_BITS && (self->words[id / MASK_WORD_BITS] >> (id % MASK_WORD_BITS) & 1);
}

int mask_count(const id_mask *self)
{
    return CPU_COUNT_S(sizeof *self, (const cpu_set_t *)self);
}

int mask_next(const id_mask *self, int from)
{
    for (int id = from < 0 ? 0 : from; id < MASK_BITS; id += MASK_WORD_BITS - id % MASK_WORD_BITS) {
        unsigned long rest = self->words[id / MASK_WORD_BITS] >> (id % MASK_WORD_BITS);
        if (rest != 0)
            return id + __builtin_ctzl(rest);
    }
    return -1;
}

bool mask_parse(const char *text, id_mask *result)
{
    scoped(arena_free) arena memory = {0};
    range_set set;
    if (range_set_parse(&memory, text, &set) != RANKRUN_OK)
        return false;
    *result = (id_mask){0};
    for (size_t i = 0; i < set.count; i++)
        for (int id = set.ranges[i].first; id <= set.ranges[i].last && id < MASK_BITS; id++)
            mask_add(result, id);
    return true;
}

phrase mask_text(const id_mask *self)
{
    id_range ranges[MASK_BITS / 2];
    range_set set = {.ranges = ranges};
    for (int id = mask_next(self, 0); id >= 0; id = mask_next(self, id + 1))
        range_set_append(&set, id);
    return range_set_text(&set);
}
