/* Writes tensors as a safetensors file. */
#include "format/save.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>

#include "base/arena.h"
#include "base/array.h"
#include "base/error.h"
#include "base/io.h"
#include "base/scoped.h"
#include "base/size.h"
#include "base/text.h"
#include "format/hub.h"
#include "format/replace.h"
#include "format/safetensors.h"

/* Small tensors, and those that are not in host memory, are written through a buffer of this size. */
#define STAGE_BYTES (4 * MIB)
#define SMALL_TENSOR_BYTES (64 * KIB)

typedef struct {
    const save_source *source;
    arena memory;
    uint32_t *order; /* the tensors that own their memory, in the file's order */
    size_t owner_count;
    long format_owner; /* the owner of the tensor that is named "format", or -1 */
    array header;      /* of bytes, starting with the 8-byte length */
    bool is_out_of_memory;
    uint64_t data_bytes;
    char *stage;
    size_t staged_bytes;
} writer;

static bool is_utf8(const char *text)
{
    for (size_t length; *text; text += length) {
        length = text_character_bytes(text);
        if (length == 0)
            return false;
    }
    return true;
}

static rankrun_status check_tensors(const save_source *source)
{
    if (source->count > TENSOR_MAX_COUNT)
        return error_set(RANKRUN_E_LIMIT, "there are more tensors than the limit of %d", TENSOR_MAX_COUNT);
    for (size_t i = 0; i < source->count; i++) {
        const tensor_info *tensor = &source->tensors[i];
        const char *problem = NULL;
        if (!is_utf8(tensor->name))
            problem = "its name is not UTF-8; rename it";
        else if (strcmp(tensor->name, SAFETENSORS_METADATA) == 0)
            problem = "the format reserves that name; rename it";
        else if (!tensor_can_tie(tensor, &source->tensors[tensor->owner]))
            problem = "it is tied to a tensor of another dtype or shape; save a copy in its place";
        if (problem)
            return error_set(RANKRUN_E_INVALID, "tensor %s: %s", text_quote(tensor->name).text, problem);
    }
    return RANKRUN_OK;
}

/* With the widest elements first, each tensor is aligned in the file, which readers that map it need. */
static rankrun_status choose_order(writer *self)
{
    const tensor_info *tensors = self->source->tensors;
    self->order = arena_allocate(&self->memory, self->source->count * sizeof *self->order);
    if (!self->order)
        return error_no_memory();
    for (int bits = 64; bits >= 8; bits /= 2) {
        for (uint32_t i = 0; i < self->source->count; i++) {
            int own_bits = rankrun_dtype_bits(tensors[i].dtype);
            if (tensors[i].owner == i && (own_bits < 8 ? 8 : own_bits) == bits)
                self->order[self->owner_count++] = i;
        }
    }
    long format = tensor_find(tensors, self->source->count, SAFETENSORS_FORMAT_KEY);
    self->format_owner = format < 0 ? -1 : (long)tensors[format].owner;
    return RANKRUN_OK;
}

/* The metadata reserves the key "format", so if one of a tensor's tied names is "format", it is stored under that. */
static const char *stored_name(const writer *self, uint32_t owner)
{
    return (long)owner == self->format_owner ? SAFETENSORS_FORMAT_KEY : self->source->tensors[owner].name;
}

static bool header_is_too_long(const writer *self)
{
    return self->header.count > SAFETENSORS_LENGTH_BYTES + SAFETENSORS_MAX_HEADER_BYTES;
}

/* Appends to the header. compose_header() checks once, at the end, whether memory ran out or the limit was passed. */
static int put_bytes(const char *bytes, size_t size_bytes, void *context)
{
    writer *self = context;
    if (header_is_too_long(self))
        return 0;
    char *room = array_extend(&self->header, size_bytes, 1);
    if (room)
        memcpy(room, bytes, size_bytes);
    else
        self->is_out_of_memory = true;
    return 0;
}

static void put_text(writer *self, const char *text)
{
    put_bytes(text, strlen(text), self);
}

static void put_number(writer *self, const char *before, uint64_t number)
{
    char digits[24];
    snprintf(digits, sizeof digits, "%" PRIu64, number);
    put_text(self, before);
    put_text(self, digits);
}

static void put_string(writer *self, const char *before, const char *text)
{
    put_text(self, before);
    json_auto_t *string = json_string_nocheck(text);
    if (!string || json_dump_callback(string, put_bytes, self, JSON_ENCODE_ANY) < 0)
        self->is_out_of_memory = true;
}

static void put_metadata(writer *self)
{
    /* transformers refuses a file whose metadata does not name a framework. */
    put_text(self, "\"" SAFETENSORS_METADATA "\":{\"" SAFETENSORS_FORMAT_KEY "\":\"pt\"");
    for (size_t i = 0; i < self->source->count; i++) {
        const tensor_info *tensor = &self->source->tensors[i];
        const char *kept = stored_name(self, tensor->owner);
        if (strcmp(tensor->name, kept) != 0) {
            put_string(self, ",", tensor->name);
            put_string(self, ":", kept);
        }
    }
    put_text(self, "}");
}

static void put_tensor(writer *self, uint32_t owner)
{
    const tensor_info *tensor = &self->source->tensors[owner];
    put_string(self, ",", stored_name(self, owner));
    put_text(self, ":{\"dtype\":\"");
    put_text(self, rankrun_dtype_name(tensor->dtype));
    put_text(self, "\",\"shape\":[");
    for (int i = 0; i < tensor->ndim; i++)
        put_number(self, i ? "," : "", (uint64_t)tensor->shape[i]);
    put_number(self, "],\"data_offsets\":[", self->data_bytes);
    self->data_bytes += tensor->nbytes;
    put_number(self, ",", self->data_bytes);
    put_text(self, "]}");
}

static rankrun_status compose_header(writer *self)
{
    if (!array_extend(&self->header, SAFETENSORS_LENGTH_BYTES, 1))
        return error_no_memory();
    put_text(self, "{");
    put_metadata(self);
    for (size_t i = 0; i < self->owner_count; i++)
        put_tensor(self, self->order[i]);
    put_text(self, "}");
    put_bytes("       ", size_round_up(self->header.count, 8) - self->header.count, self);
    if (self->is_out_of_memory)
        return error_no_memory();
    if (header_is_too_long(self))
        return error_set(RANKRUN_E_LIMIT, "its header would pass the limit of 100 MB; save fewer tensors in each file");
    uint64_t header_bytes = self->header.count - SAFETENSORS_LENGTH_BYTES;
    memcpy(self->header.items, &header_bytes, sizeof header_bytes);
    return RANKRUN_OK;
}

static rankrun_status write_bytes(int fd, const void *data, size_t size_bytes)
{
    return io_write_all(fd, data, size_bytes) ? RANKRUN_OK : error_system("cannot write it");
}

static rankrun_status flush_stage(writer *self, int fd)
{
    size_t size_bytes = self->staged_bytes;
    self->staged_bytes = 0;
    return write_bytes(fd, self->stage, size_bytes);
}

static rankrun_status write_tensor(writer *self, int fd, const rankrun_tensor *view)
{
    rankrun_status status = RANKRUN_OK;
    if (view->device == RANKRUN_CPU && view->nbytes > SMALL_TENSOR_BYTES) {
        status = flush_stage(self, fd);
        return status == RANKRUN_OK ? write_bytes(fd, view->data, view->nbytes) : status;
    }
    for (size_t done = 0; done < view->nbytes && status == RANKRUN_OK;) {
        size_t part_bytes = size_min(view->nbytes - done, STAGE_BYTES - self->staged_bytes);
        status = self->source->read(self->stage + self->staged_bytes, (const char *)view->data + done, part_bytes);
        done += part_bytes;
        self->staged_bytes += part_bytes;
        if (status == RANKRUN_OK && self->staged_bytes == STAGE_BYTES)
            status = flush_stage(self, fd);
    }
    return status;
}

static rankrun_status write_file(writer *self, const char *path)
{
    uint64_t file_bytes = self->header.count + self->data_bytes;
    if (!io_size_is_allowed(file_bytes))
        return error_system("cannot write %s", text_bytes(file_bytes).text);
    self->stage = arena_allocate(&self->memory, STAGE_BYTES);
    if (!self->stage)
        return error_no_memory();
    scoped(replacement_close) replacement file;
    rankrun_status status = replacement_open(&file, path);
    if (status == RANKRUN_OK)
        status = write_bytes(file.fd, self->header.items, self->header.count);
    for (size_t i = 0; i < self->owner_count && status == RANKRUN_OK; i++)
        status = write_tensor(self, file.fd, &self->source->views[self->order[i]]);
    if (status == RANKRUN_OK)
        status = flush_stage(self, file.fd);
    return status == RANKRUN_OK ? replacement_commit(&file) : status;
}

rankrun_status save_safetensors(const save_source *source, const char *path)
{
    if (!path || !path[0])
        return error_set(RANKRUN_E_INVALID, "the path to save to is empty");
    if (hub_id_of(path))
        return error_set(RANKRUN_E_INVALID, "cannot save into the hub cache as %s; name a file", text_quote(path).text);
    writer self = {.source = source};
    rankrun_status status = check_tensors(source);
    if (status == RANKRUN_OK)
        status = choose_order(&self);
    if (status == RANKRUN_OK)
        status = compose_header(&self);
    if (status == RANKRUN_OK)
        status = write_file(&self, path);
    array_free(&self.header);
    arena_free(&self.memory);
    return status == RANKRUN_OK ? status : error_wrap(status, "cannot save %s", text_quote(path).text);
}
