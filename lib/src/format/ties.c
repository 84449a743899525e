/* Resolves ties. Each new name first becomes an entry with no dtype. Each tie then joins two sets of names, as in
 * union-find, so ties may chain, repeat one another and come in any order. */
#include "format/ties.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/scoped.h"
#include "base/size.h"
#include "base/text.h"
#include "format/safetensors.h"

enum {
    SUGGESTION_NAMES = 4096 /* how many names around an unknown one, in sorted order, are tried as spellings */
};

static bool is_stored(const catalog_entry *entry)
{
    return entry->tensor.dtype != 0;
}

/* Metadata is free text, so only a pair that leads from a new name to a stored one is taken for a tie. */
static void drop_other_metadata(catalog *self)
{
    text_pair *pairs = self->metadata.items;
    size_t kept = 0, stored_count = self->entries.count;
    for (size_t i = 0; i < self->metadata.count; i++) {
        if (pairs[i].value && strcmp(pairs[i].key, SAFETENSORS_FORMAT_KEY) != 0 &&
            catalog_find(self, stored_count, pairs[i].value) >= 0 && catalog_find(self, stored_count, pairs[i].key) < 0)
            pairs[kept++] = pairs[i];
    }
    self->metadata.count = kept;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static rankrun_status add_new_names(catalog *self, const checkpoint_tie *ties, size_t tie_count)
{
    const text_pair *recorded = self->metadata.items;
    size_t count = tie_count + self->metadata.count, stored_count = self->entries.count;
    if (count == 0)
        return RANKRUN_OK;
    scoped(arena_free) arena scratch = {0};
    const char **names = arena_allocate(&scratch, count * sizeof *names);
    if (!names)
        return error_no_memory();
    for (size_t i = 0; i < count; i++)
        names[i] = i < tie_count ? ties[i].name : recorded[i - tie_count].key;
    sort_items(names, count, sizeof *names, compare_names);

    for (size_t i = 0; i < count; i++) {
        if ((i > 0 && strcmp(names[i - 1], names[i]) == 0) || catalog_find(self, stored_count, names[i]) >= 0)
            continue;
        catalog_entry entry = {.tensor.name = arena_copy(&self->memory, names[i], strlen(names[i]))};
        if (!entry.tensor.name)
            return error_no_memory();
        rankrun_status status = catalog_add_entry(self, &entry);
        if (status != RANKRUN_OK)
            return status;
    }
    return catalog_sort(self);
}

/* Union-find's "find", with path halving. If a set has any stored tensor, its owner is a stored one. */
static catalog_entry *find_owner(catalog *self, size_t index)
{
    catalog_entry *entries = self->entries.items;
    while (entries[index].tensor.owner != index) {
        entries[index].tensor.owner = entries[entries[index].tensor.owner].tensor.owner;
        index = entries[index].tensor.owner;
    }
    return &entries[index];
}

static rankrun_status explain_unknown(catalog *self, const char *name, const char *existing)
{
    const catalog_entry *entries = self->entries.items;
    phrase quoted = text_quote(existing);
    spelling search = {.word = existing};
    size_t middle = 0;
    while (middle < self->entries.count && strcmp(entries[middle].tensor.name, existing) < 0)
        middle++;
    size_t start = middle - size_min(middle, SUGGESTION_NAMES / 2);
    for (size_t i = start; i < size_min(start + SUGGESTION_NAMES, self->entries.count); i++) {
        if (is_stored(&entries[i]) && strcmp(entries[i].tensor.name, name) != 0)
            spelling_offer(&search, entries[i].tensor.name);
    }
    if (search.best)
        return error_set(RANKRUN_E_INVALID, "the model has no tensor %s; did you mean %s?", quoted.text,
                         text_quote(search.best).text);
    if (is_stored(&entries[catalog_find(self, self->entries.count, name)]))
        return error_set(RANKRUN_E_INVALID, "the model has no tensor %s; the new name goes first, so swap the two",
                         quoted.text);
    return error_set(RANKRUN_E_INVALID, "the model has no tensor %s", quoted.text);
}

/* A dtype and shape, such as "F32 [2, 3]". */
static phrase describe_layout(const tensor_info *tensor)
{
    phrase layout;
    const int room = sizeof layout.text;
    int length = snprintf(layout.text, sizeof layout.text, "%s [", rankrun_dtype_name(tensor->dtype));
    for (int i = 0; i < tensor->ndim && length < room; i++)
        length +=
            snprintf(layout.text + length, (size_t)(room - length), "%s%" PRId64, i ? ", " : "", tensor->shape[i]);
    if (length < room)
        snprintf(layout.text + length, (size_t)(room - length), "]");
    return layout;
}

static rankrun_status join(catalog *self, const char *name, const char *existing)
{
    long existing_index = catalog_find(self, self->entries.count, existing);
    if (existing_index < 0)
        return explain_unknown(self, name, existing);
    catalog_entry *from = find_owner(self, (size_t)catalog_find(self, self->entries.count, name));
    catalog_entry *to = find_owner(self, (size_t)existing_index);
    if (from != to && is_stored(from) && is_stored(to)) {
        if (strcmp(from->tensor.name, name) != 0)
            return error_set(RANKRUN_E_INVALID, "it is already tied to %s", text_quote(from->tensor.name).text);
        if (!tensor_can_tie(&from->tensor, &to->tensor))
            return error_set(RANKRUN_E_INVALID, "the model stores both, and one is %s but the other %s",
                             describe_layout(&from->tensor).text, describe_layout(&to->tensor).text);
    }
    if (is_stored(to))
        from->tensor.owner = to->tensor.owner;
    else
        to->tensor.owner = from->tensor.owner;
    return RANKRUN_OK;
}

static rankrun_status wrap_tie_error(rankrun_status status, const char *name, const char *existing)
{
    return error_wrap(status, "cannot tie %s to %s", text_quote(name).text, text_quote(existing).text);
}

static rankrun_status join_all(catalog *self, const checkpoint_tie *ties, size_t tie_count, long *failed_tie)
{
    const text_pair *recorded = self->metadata.items;
    for (size_t i = 0; i < self->metadata.count; i++) {
        rankrun_status status = join(self, recorded[i].key, recorded[i].value);
        if (status != RANKRUN_OK)
            return wrap_tie_error(status, recorded[i].key, recorded[i].value);
    }
    for (size_t i = 0; i < tie_count; i++) {
        rankrun_status status = join(self, ties[i].name, ties[i].existing);
        if (status != RANKRUN_OK) {
            *failed_tie = (long)i;
            return wrap_tie_error(status, ties[i].name, ties[i].existing);
        }
    }
    for (size_t i = 0; i < tie_count; i++) {
        if (!is_stored(find_owner(self, (size_t)catalog_find(self, self->entries.count, ties[i].name)))) {
            *failed_tie = (long)i;
            error_format("the ties go round in a circle, and lead to no tensor of the model");
            return wrap_tie_error(RANKRUN_E_INVALID, ties[i].name, ties[i].existing);
        }
    }
    return RANKRUN_OK;
}

rankrun_status ties_resolve(catalog *self, const checkpoint_tie *ties, size_t tie_count, long *failed_tie)
{
    drop_other_metadata(self);
    rankrun_status status = add_new_names(self, ties, tie_count);
    if (status != RANKRUN_OK)
        return status;
    catalog_entry *entries = self->entries.items;
    for (size_t i = 0; i < self->entries.count; i++)
        entries[i].tensor.owner = (uint32_t)i;
    status = join_all(self, ties, tie_count, failed_tie);
    for (size_t i = 0; i < self->entries.count && status == RANKRUN_OK; i++) {
        catalog_entry resolved = *find_owner(self, i);
        resolved.tensor.name = entries[i].tensor.name;
        entries[i] = resolved;
    }
    return status;
}
