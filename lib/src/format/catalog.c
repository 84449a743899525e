/* Adds to, sorts and searches the lists that are read from a model's headers. */
#include "format/catalog.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"

rankrun_status catalog_add_entry(catalog *self, const catalog_entry *entry)
{
    if (self->entries.count == TENSOR_MAX_COUNT)
        return error_set(RANKRUN_E_LIMIT, "the model has more tensors than the limit of %d", TENSOR_MAX_COUNT);
    return array_append(&self->entries, entry, sizeof *entry);
}

static int compare_entries(const void *a, const void *b)
{
    return strcmp(((const catalog_entry *)a)->tensor.name, ((const catalog_entry *)b)->tensor.name);
}

static int compare_entries_and_files(const void *first, const void *second)
{
    const catalog_entry *a = first, *b = second;
    int order = compare_entries(a, b);
    return order != 0 ? order : (a->place.file > b->place.file) - (a->place.file < b->place.file);
}

rankrun_status catalog_sort(catalog *self)
{
    catalog_entry *entries = self->entries.items;
    sort_items(entries, self->entries.count, sizeof *entries, compare_entries_and_files);
    for (size_t i = 1; i < self->entries.count; i++) {
        if (compare_entries_and_files(&entries[i - 1], &entries[i]) == 0)
            return error_set(RANKRUN_E_INVALID, "tensor %s appears twice", text_quote(entries[i].tensor.name).text);
    }
    return RANKRUN_OK;
}

long catalog_find(const catalog *self, size_t count, const char *name)
{
    const catalog_entry wanted = {.tensor.name = name}, *entries = self->entries.items;
    const catalog_entry *found = count ? bsearch(&wanted, entries, count, sizeof wanted, compare_entries) : NULL;
    return found ? found - entries : -1;
}

rankrun_status pairs_add(array *pairs, const char *key, const char *value, const char *what)
{
    if (pairs->count == TENSOR_MAX_COUNT)
        return error_set(RANKRUN_E_LIMIT, "%s has more entries than the limit of %d", what, TENSOR_MAX_COUNT);
    return array_append(pairs, &(text_pair){key, value}, sizeof(text_pair));
}

static int compare_keys(const void *a, const void *b)
{
    return strcmp(((const text_pair *)a)->key, ((const text_pair *)b)->key);
}

rankrun_status pairs_sort(array *pairs, size_t first, const char *what)
{
    if (first == pairs->count)
        return RANKRUN_OK;
    text_pair *items = pairs->items;
    sort_items(items + first, pairs->count - first, sizeof *items, compare_keys);
    for (size_t i = first + 1; i < pairs->count; i++) {
        if (compare_keys(&items[i - 1], &items[i]) == 0)
            return error_set(RANKRUN_E_INVALID, "%s appears twice in %s", text_quote(items[i].key).text, what);
    }
    return RANKRUN_OK;
}
