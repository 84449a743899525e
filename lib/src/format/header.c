/* Reads and checks the header of one safetensors file. */
#include "format/header.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/io.h"
#include "base/scoped.h"
#include "base/text.h"
#include "format/files.h"
#include "format/json_cursor.h"
#include "format/safetensors.h"

enum {
    DTYPE_SHOWN_BYTES = 13 /* of an unknown dtype, in a message */
};

typedef struct {
    catalog *into;
    uint64_t data_start_bytes;
    bool has_metadata;
} header_reader;

static rankrun_status read_dtype(const json_t *field, rankrun_dtype *dtype)
{
    const char *name = json_string_value(field);
    if (!name || strlen(name) != json_string_length(field))
        return error_set(RANKRUN_E_INVALID, "it needs a \"dtype\", such as \"F32\"");
    if (dtype_parse(name, dtype))
        return RANKRUN_OK;
    phrase shown;
    snprintf(shown.text, sizeof shown.text, "%s", name);
    return error_set(RANKRUN_E_INVALID, "its dtype %s is unknown to this version of rankrun",
                     text_quote(text_cut(shown.text, DTYPE_SHOWN_BYTES)).text);
}

static rankrun_status read_shape(const json_t *field, arena *memory, tensor_info *tensor)
{
    if (!json_is_array(field))
        return error_set(RANKRUN_E_INVALID, "it needs a \"shape\", which is a list of whole numbers");
    size_t ndim = json_array_size(field);
    int64_t *shape = arena_allocate(memory, ndim * sizeof *shape);
    if (!shape)
        return error_no_memory();
    for (size_t i = 0; i < ndim; i++) {
        const json_t *size = json_array_get(field, i);
        if (!json_is_integer(size))
            return error_set(RANKRUN_E_INVALID, "dimension %zu of its shape is not a whole number", i);
        shape[i] = json_integer_value(size);
    }
    tensor->shape = shape;
    tensor->ndim = (int)ndim;
    return tensor_measure(tensor->dtype, tensor->ndim, shape, &tensor->nbytes);
}

static rankrun_status read_offsets(const json_t *field, uint64_t nbytes, uint64_t *offset_bytes)
{
    const json_t *first = json_array_get(field, 0), *second = json_array_get(field, 1);
    json_int_t start = json_integer_value(first), end = json_integer_value(second);
    if (json_array_size(field) != 2 || !json_is_integer(first) || !json_is_integer(second) || start < 0 || end < start)
        return error_set(RANKRUN_E_INVALID, "it needs \"data_offsets\": two whole numbers, its start and then its end");
    if ((uint64_t)(end - start) != nbytes)
        return error_set(RANKRUN_E_INVALID, "its shape and dtype take %" PRIu64 " bytes, but its offsets span %" PRIu64,
                         nbytes, (uint64_t)(end - start));
    *offset_bytes = (uint64_t)start;
    return RANKRUN_OK;
}

static rankrun_status read_tensor(header_reader *self, json_cursor *cursor, const char *name)
{
    catalog_entry entry = {.tensor.name = name, .place.file = (uint32_t)self->into->files.count};
    json_auto_t *fields = NULL;
    rankrun_status status = cursor_take_value(cursor, &fields);
    if (status == RANKRUN_OK)
        status = read_dtype(json_object_get(fields, "dtype"), &entry.tensor.dtype);
    if (status == RANKRUN_OK)
        status = read_shape(json_object_get(fields, "shape"), &self->into->memory, &entry.tensor);
    if (status == RANKRUN_OK)
        status = read_offsets(json_object_get(fields, "data_offsets"), entry.tensor.nbytes, &entry.place.offset_bytes);
    if (status != RANKRUN_OK)
        return error_wrap(status, "tensor %s", text_quote(name).text);
    entry.place.offset_bytes += self->data_start_bytes;
    return catalog_add_entry(self->into, &entry);
}

static rankrun_status visit_metadata(json_cursor *cursor, const char *key, void *context)
{
    catalog *into = context;
    if (cursor_peek(cursor) != '"')
        return error_set(RANKRUN_E_INVALID, "%s in " SAFETENSORS_METADATA " is not a string", text_quote(key).text);
    const char *value;
    rankrun_status status = cursor_take_string(cursor, &value);
    return status == RANKRUN_OK ? pairs_add(&into->metadata, key, value, SAFETENSORS_METADATA) : status;
}

static rankrun_status read_metadata(header_reader *self, json_cursor *cursor)
{
    if (self->has_metadata)
        return error_set(RANKRUN_E_INVALID, SAFETENSORS_METADATA " appears twice");
    self->has_metadata = true;
    if (cursor_peek(cursor) == 'n') /* null, or else bad JSON */
        return cursor_skip_value(cursor);
    if (cursor_peek(cursor) != '{')
        return error_set(RANKRUN_E_INVALID, SAFETENSORS_METADATA " is not a map of strings");
    size_t first = self->into->metadata.count;
    rankrun_status status = cursor_take_object(cursor, visit_metadata, self->into);
    return status == RANKRUN_OK ? pairs_sort(&self->into->metadata, first, SAFETENSORS_METADATA) : status;
}

static rankrun_status visit_header(json_cursor *cursor, const char *key, void *context)
{
    return strcmp(key, SAFETENSORS_METADATA) == 0 ? read_metadata(context, cursor) : read_tensor(context, cursor, key);
}

/* An empty tensor comes before the one that starts at the same place. */
static int compare_places(const void *first, const void *second)
{
    const catalog_entry *a = first, *b = second;
    if (a->place.offset_bytes != b->place.offset_bytes)
        return a->place.offset_bytes < b->place.offset_bytes ? -1 : 1;
    return (a->tensor.nbytes > b->tensor.nbytes) - (a->tensor.nbytes < b->tensor.nbytes);
}

static rankrun_status explain_overlap(const char *name, const char *other)
{
    if (strcmp(name, other) == 0)
        return error_set(RANKRUN_E_INVALID, "tensor %s appears twice", text_quote(name).text);
    return error_set(RANKRUN_E_INVALID, "tensors %s and %s overlap", text_quote(name).text, text_quote(other).text);
}

static rankrun_status explain_cut_off(uint64_t size_bytes, uint64_t needed_bytes)
{
    return error_set(RANKRUN_E_INVALID, "it is cut off: it has %" PRIu64 " bytes, and needs %" PRIu64 "; " FIX_DAMAGED,
                     size_bytes, needed_bytes);
}

/* The entries from `first` on must cover the data exactly. */
static rankrun_status check_coverage(const header_reader *self, size_t first, uint64_t file_bytes)
{
    catalog_entry *entries = self->into->entries.items;
    size_t count = self->into->entries.count;
    if (first < count)
        sort_items(entries + first, count - first, sizeof *entries, compare_places);
    uint64_t end_bytes = self->data_start_bytes;
    for (size_t i = first; i < count; i++) {
        if (entries[i].place.offset_bytes > end_bytes)
            return error_set(RANKRUN_E_INVALID, "there is a hole of %" PRIu64 " bytes before tensor %s",
                             entries[i].place.offset_bytes - end_bytes, text_quote(entries[i].tensor.name).text);
        if (i > first && entries[i].place.offset_bytes < end_bytes)
            return explain_overlap(entries[i - 1].tensor.name, entries[i].tensor.name);
        end_bytes += entries[i].tensor.nbytes;
    }
    if (end_bytes > file_bytes)
        return explain_cut_off(file_bytes, end_bytes);
    if (end_bytes < file_bytes)
        return error_set(RANKRUN_E_INVALID, "its last %" PRIu64 " bytes belong to no tensor; " FIX_DAMAGED,
                         file_bytes - end_bytes);
    return RANKRUN_OK;
}

static rankrun_status parse(header_reader *self, int fd, size_t header_bytes)
{
    scoped(cursor_close) json_cursor cursor = {.strings = &self->into->memory};
    rankrun_status status = cursor_open(&cursor, fd, SAFETENSORS_LENGTH_BYTES, header_bytes);
    return status == RANKRUN_OK ? cursor_take_document(&cursor, visit_header, self) : status;
}

rankrun_status header_read(catalog *into, const checkpoint_file *file, int fd)
{
    uint64_t header_bytes;
    if (!io_read_at(fd, &header_bytes, sizeof header_bytes, 0))
        return error_system("cannot read its header");
    if (header_bytes > SAFETENSORS_MAX_HEADER_BYTES)
        return error_set(RANKRUN_E_LIMIT, "its header has %" PRIu64 " bytes, and the limit is 100 MB", header_bytes);
    if (header_bytes == 0)
        return error_set(RANKRUN_E_INVALID, "it starts with zeros, as an unfinished download can; " FIX_DAMAGED);
    header_reader self = {into, SAFETENSORS_LENGTH_BYTES + header_bytes, false};
    if (self.data_start_bytes > file->size_bytes)
        return explain_cut_off(file->size_bytes, self.data_start_bytes);

    size_t first = into->entries.count;
    rankrun_status status = parse(&self, fd, header_bytes);
    if (status == RANKRUN_OK)
        status = check_coverage(&self, first, file->size_bytes);
    return status == RANKRUN_OK ? array_append(&into->files, file, sizeof *file) : status;
}
