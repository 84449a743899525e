/* A bitmap of CPUs or NUMA nodes. */
#include "placement/mask.h"

#include <ctype.h>
#include <stdlib.h>

#include "config/range_set.h"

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
    int count = 0;
    for (size_t i = 0; i < MASK_BITS / MASK_WORD_BITS; i++)
        count += __builtin_popcountl(self->words[i]);
    return count;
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

static bool take_number(const char **text, long *number)
{
    if (!isdigit((unsigned char)**text))
        return false;
    char *end;
    *number = strtol(*text, &end, 10);
    *text = end;
    return true;
}

static bool take_character(const char **text, char expected)
{
    if (**text != expected)
        return false;
    ++*text;
    return true;
}

bool mask_parse(const char *text, id_mask *result)
{
    *result = (id_mask){0};
    if (*text == '\0' || *text == '\n')
        return true;
    do {
        long first;
        if (!take_number(&text, &first))
            return false;
        long last = first;
        if (take_character(&text, '-') && (!take_number(&text, &last) || last < first))
            return false;
        for (long id = first; id <= last && id < MASK_BITS; id++)
            mask_add(result, (int)id);
    } while (take_character(&text, ','));
    return *text == '\0' || *text == '\n';
}

phrase mask_text(const id_mask *self)
{
    id_range ranges[MASK_BITS / 2];
    range_set set = {.ranges = ranges};
    for (int id = mask_next(self, 0); id >= 0; id = mask_next(self, id + 1))
        range_set_append(&set, id);
    return range_set_text(&set);
}
