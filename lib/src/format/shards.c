/* Reads a shard index and its shards' headers. As in transformers, the index only says which files are shards: every
 * tensor in them is loaded, and if several shards have the same tensor, the one whose name sorts last wins. */
#include "format/shards.h"

#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/scoped.h"
#include "base/text.h"
#include "format/files.h"
#include "format/header.h"
#include "format/json_cursor.h"
#include "format/safetensors.h"

#define WEIGHT_MAP "\"weight_map\""

typedef struct {
    catalog *into;
    arena scratch;
    array weight_map; /* of text_pair: a tensor's name, and its shard's */
    bool has_weight_map;
    const char *index_path;
    size_t folder_length; /* shard names are relative to this many bytes of `index_path` */
} index_reader;

static rankrun_status visit_weight(json_cursor *cursor, const char *key, void *context)
{
    index_reader *self = context;
    const char *shard = NULL;
    rankrun_status status = cursor_peek(cursor) == '"' ? cursor_take_string(cursor, &shard) : RANKRUN_OK;
    if (status != RANKRUN_OK)
        return status;
    if (!shard || !shard[0])
        return error_set(RANKRUN_E_INVALID, WEIGHT_MAP " gives no file name for tensor %s", text_quote(key).text);
    return pairs_add(&self->weight_map, key, shard, WEIGHT_MAP);
}

/* For a sharded model, huggingface_hub records the tied names that it drops here, not in the shards. */
static rankrun_status visit_metadata(json_cursor *cursor, const char *key, void *context)
{
    catalog *into = context;
    if (cursor_peek(cursor) != '"')
        return cursor_skip_value(cursor);
    const char *value;
    rankrun_status status = cursor_take_string(cursor, &value);
    return status == RANKRUN_OK ? pairs_add(&into->metadata, key, value, "\"metadata\"") : status;
}

static rankrun_status visit_index(json_cursor *cursor, const char *key, void *context)
{
    index_reader *self = context;
    if (strcmp(key, "weight_map") == 0) {
        if (self->has_weight_map)
            return error_set(RANKRUN_E_INVALID, WEIGHT_MAP " appears twice");
        self->has_weight_map = true;
        return cursor_take_object(cursor, visit_weight, self);
    }
    if (strcmp(key, "metadata") != 0 || cursor_peek(cursor) != '{')
        return cursor_skip_value(cursor);
    cursor->strings = &self->into->memory;
    rankrun_status status = cursor_take_object(cursor, visit_metadata, self->into);
    cursor->strings = &self->scratch;
    return status;
}

static rankrun_status parse_index(index_reader *self, int fd, uint64_t size_bytes)
{
    if (size_bytes > SAFETENSORS_MAX_HEADER_BYTES)
        return error_set(RANKRUN_E_LIMIT, "it is %s of JSON, and the limit for a shard index is 100 MB",
                         text_bytes(size_bytes).text);
    scoped(cursor_close) json_cursor cursor = {.strings = &self->scratch};
    rankrun_status status = cursor_open(&cursor, fd, 0, size_bytes);
    if (status == RANKRUN_OK)
        status = cursor_take_document(&cursor, visit_index, self);
    if (status == RANKRUN_OK && !self->has_weight_map)
        return error_set(RANKRUN_E_INVALID, "it is JSON with no " WEIGHT_MAP ", so not a shard index; name a "
                                            ".safetensors file, a .safetensors.index.json file or their folder");
    return status;
}

static rankrun_status read_shard(index_reader *self, const char *name)
{
    /* The index's path is not resolved: in the hub cache it is a link into a folder where files have other names. */
    char *path = arena_format(&self->into->memory, "%.*s%s", (int)self->folder_length, self->index_path, name);
    if (!path)
        return error_no_memory();

    checkpoint_file file;
    bool is_json;
    scoped_fd fd = -1;
    rankrun_status status = file_open(path, &file, &fd);
    if (status == RANKRUN_OK)
        status = file_classify(&file, fd, &is_json);
    if (status == RANKRUN_OK && is_json)
        status = error_set(RANKRUN_E_INVALID, "it is JSON, not weights; " FIX_DAMAGED);
    if (status == RANKRUN_OK)
        status = header_read(self->into, &file, fd);
    return status == RANKRUN_OK ? status : error_wrap(status, "shard %s", text_quote(name).text);
}

static int compare_values(const void *a, const void *b)
{
    return strcmp(((const text_pair *)a)->value, ((const text_pair *)b)->value);
}

static rankrun_status read_each_shard(index_reader *self)
{
    text_pair *weights = self->weight_map.items;
    sort_items(weights, self->weight_map.count, sizeof *weights, compare_values);
    rankrun_status status = RANKRUN_OK;
    for (size_t i = 0; i < self->weight_map.count && status == RANKRUN_OK; i++) {
        if (i == 0 || compare_values(&weights[i - 1], &weights[i]) != 0)
            status = read_shard(self, weights[i].value);
    }
    return status;
}

static const char *shard_of(const index_reader *self, const catalog_entry *entry)
{
    const checkpoint_file *files = self->into->files.items;
    return files[entry->place.file].path + self->folder_length;
}

/* One kind of disagreement between the index and the shards: how many tensors it affects, and the first. */
typedef struct {
    size_t count;
    const char *tensor;
    const char *shard;
} difference;

typedef struct {
    difference unlisted; /* in a shard, but not in the index */
    difference absent;   /* in the index, but in no shard */
    difference moved;    /* in another shard than the index says */
    difference replaced; /* in several shards */
} differences;

static void difference_add(difference *self, const char *tensor, const char *shard)
{
    if (self->count++ == 0)
        *self = (difference){1, tensor, shard};
}

static void drop_replaced(index_reader *self, difference *replaced)
{
    catalog_entry *entries = self->into->entries.items;
    size_t kept = 0;
    for (size_t first = 0, last = 0; first < self->into->entries.count; first = ++last) {
        const char *name = entries[first].tensor.name;
        while (last + 1 < self->into->entries.count && strcmp(entries[last + 1].tensor.name, name) == 0)
            last++;
        if (last > first)
            difference_add(replaced, name, shard_of(self, &entries[last]));
        entries[kept++] = entries[last];
    }
    self->into->entries.count = kept;
}

/* Both lists are sorted by name, so where they differ, the smaller name is missing from the other. */
static void compare_with_index(const index_reader *self, differences *found)
{
    const text_pair *listed = self->weight_map.items;
    const catalog_entry *stored = self->into->entries.items;
    size_t listed_count = self->weight_map.count, stored_count = self->into->entries.count;
    for (size_t i = 0, j = 0; i < listed_count || j < stored_count;) {
        int order = i == listed_count ? 1 : j == stored_count ? -1 : strcmp(listed[i].key, stored[j].tensor.name);
        if (order < 0)
            difference_add(&found->absent, listed[i].key, listed[i].value);
        else if (order > 0)
            difference_add(&found->unlisted, stored[j].tensor.name, shard_of(self, &stored[j]));
        else if (strcmp(listed[i].value, shard_of(self, &stored[j])) != 0)
            difference_add(&found->moved, listed[i].key, shard_of(self, &stored[j]));
        i += order <= 0;
        j += order >= 0;
    }
}

/* Adds the line "tensor NAME BEFORE SHARD AFTER" to the catalog's warning. */
static bool warn_of(index_reader *self, const difference *found, const char *before, const char *after)
{
    if (found->count == 0)
        return true;
    const char *earlier = self->into->warning;
    char more[64] = "";
    if (found->count > 1)
        snprintf(more, sizeof more, " (and %zu more like it)", found->count - 1);
    self->into->warning =
        arena_format(&self->into->memory, "%s%smodel %s: tensor %s %s %s%s%s", earlier ? earlier : "",
                     earlier ? "\n" : "", text_quote(self->index_path).text, text_quote(found->tensor).text, before,
                     text_quote(found->shard).text, after, more);
    return self->into->warning != NULL;
}

static rankrun_status reconcile(index_reader *self)
{
    differences found = {0};
    drop_replaced(self, &found.replaced);
    compare_with_index(self, &found);
    bool has_memory =
        warn_of(self, &found.absent, "is left out: the index puts it in shard", ", which lacks it") &&
        warn_of(self, &found.unlisted, "is one which the index does not list, and is taken from shard", "") &&
        warn_of(self, &found.replaced, "is in several shards, and is taken from the last,", "") &&
        warn_of(self, &found.moved, "is taken from shard", ", though the index names another");
    return has_memory ? RANKRUN_OK : error_no_memory();
}

rankrun_status shards_read(catalog *into, const checkpoint_file *index, int fd, size_t folder_length)
{
    index_reader self = {into, .index_path = index->path, .folder_length = folder_length};
    rankrun_status status = parse_index(&self, fd, index->size_bytes);
    if (status == RANKRUN_OK)
        status = read_each_shard(&self);
    if (status == RANKRUN_OK)
        status = pairs_sort(&self.weight_map, 0, WEIGHT_MAP);
    if (status == RANKRUN_OK)
        status = catalog_sort(into);
    if (status == RANKRUN_OK)
        status = reconcile(&self);
    array_free(&self.weight_map);
    arena_free(&self.scratch);
    return status;
}
