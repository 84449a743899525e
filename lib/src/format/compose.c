/* Orders the tensors of a safetensors file, and writes its header to memory. */
#include "format/compose.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/scoped.h"
#include "base/size.h"
#include "base/text.h"
#include "format/safetensors.h"

typedef struct {
    const tensor_info *tensors;
    size_t count;
    file_plan *plan;
    long format_owner; /* the owner of the tensor that is named "format", or -1 */
    bool is_out_of_memory;
    uint64_t data_bytes;
} composer;

static bool is_utf8(const char *text)
{
    for (size_t length; *text; text += length) {
        length = text_character_bytes(text);
        if (length == 0)
            return false;
    }
    return true;
}

static rankrun_status check_tensors(const composer *self)
{
    if (self->count > TENSOR_MAX_COUNT)
        return error_set(RANKRUN_E_LIMIT, "there are more tensors than the limit of %d", TENSOR_MAX_COUNT);
    for (size_t i = 0; i < self->count; i++) {
        const tensor_info *tensor = &self->tensors[i];
        const char *problem = NULL;
        if (!is_utf8(tensor->name))
            problem = "its name is not UTF-8; rename it";
        else if (strcmp(tensor->name, SAFETENSORS_METADATA) == 0)
            problem = "the format reserves that name; rename it";
        else if (!tensor_can_tie(tensor, &self->tensors[tensor->owner]))
            problem = "it is tied to a tensor of another dtype or shape; save a copy in its place";
        if (problem)
            return error_set(RANKRUN_E_INVALID, "tensor %s: %s", text_quote(tensor->name).text, problem);
    }
    return RANKRUN_OK;
}

/* With the widest elements first, each tensor is aligned in the file, which readers that map it need. */
static rankrun_status choose_order(composer *self)
{
    const tensor_info *tensors = self->tensors;
    self->plan->order = calloc(self->count + 1, sizeof *self->plan->order);
    if (!self->plan->order)
        return error_no_memory();
    for (int bits = 64; bits >= 8; bits /= 2) {
        for (uint32_t i = 0; i < self->count; i++) {
            int own_bits = rankrun_dtype_bits(tensors[i].dtype);
            if (tensors[i].owner == i && (own_bits < 8 ? 8 : own_bits) == bits)
                self->plan->order[self->plan->owner_count++] = i;
        }
    }
    long format = tensor_find(tensors, self->count, SAFETENSORS_FORMAT_KEY);
    self->format_owner = format < 0 ? -1 : (long)tensors[format].owner;
    return RANKRUN_OK;
}

/* The metadata reserves the key "format", so if one of a tensor's tied names is "format", it is stored under that. */
static const char *stored_name(const composer *self, uint32_t owner)
{
    return (long)owner == self->format_owner ? SAFETENSORS_FORMAT_KEY : self->tensors[owner].name;
}

static bool header_is_too_long(const composer *self)
{
    return self->plan->header.count > SAFETENSORS_LENGTH_BYTES + SAFETENSORS_MAX_HEADER_BYTES;
}

/* Appends to the header. compose_header() checks once, at the end, whether memory ran out or the limit was passed. */
static int put_bytes(const char *bytes, size_t size_bytes, void *context)
{
    composer *self = context;
    if (header_is_too_long(self))
        return 0;
    char *room = array_extend(&self->plan->header, size_bytes, 1);
    if (room)
        memcpy(room, bytes, size_bytes);
    else
        self->is_out_of_memory = true;
    return 0;
}

static void put_text(composer *self, const char *text)
{
    put_bytes(text, strlen(text), self);
}

static void put_number(composer *self, const char *before, uint64_t number)
{
    char digits[24];
    snprintf(digits, sizeof digits, "%" PRIu64, number);
    put_text(self, before);
    put_text(self, digits);
}

static void put_string(composer *self, const char *before, const char *text)
{
    put_text(self, before);
    json_auto_t *string = json_string_nocheck(text);
    if (!string || json_dump_callback(string, put_bytes, self, JSON_ENCODE_ANY) < 0)
        self->is_out_of_memory = true;
}

static void put_metadata(composer *self)
{
    /* transformers refuses a file whose metadata does not name a framework. */
    put_text(self, "\"" SAFETENSORS_METADATA "\":{\"" SAFETENSORS_FORMAT_KEY "\":\"pt\"");
    for (size_t i = 0; i < self->count; i++) {
        const tensor_info *tensor = &self->tensors[i];
        const char *kept = stored_name(self, tensor->owner);
        if (strcmp(tensor->name, kept) != 0) {
            put_string(self, ",", tensor->name);
            put_string(self, ":", kept);
        }
    }
    put_text(self, "}");
}

static void put_tensor(composer *self, uint32_t owner)
{
    const tensor_info *tensor = &self->tensors[owner];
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

static rankrun_status compose_header(composer *self)
{
    if (!array_extend(&self->plan->header, SAFETENSORS_LENGTH_BYTES, 1))
        return error_no_memory();
    put_text(self, "{");
    put_metadata(self);
    for (size_t i = 0; i < self->plan->owner_count; i++)
        put_tensor(self, self->plan->order[i]);
    put_text(self, "}");
    put_bytes("       ", size_round_up(self->plan->header.count, 8) - self->plan->header.count, self);
    if (self->is_out_of_memory)
        return error_no_memory();
    if (header_is_too_long(self))
        return error_set(RANKRUN_E_LIMIT, "its header would pass the limit of 100 MB; save fewer tensors in each file");
    uint64_t header_bytes = self->plan->header.count - SAFETENSORS_LENGTH_BYTES;
    memcpy(self->plan->header.items, &header_bytes, sizeof header_bytes);
    return RANKRUN_OK;
}

rankrun_status file_plan_make(const tensor_info *tensors, size_t count, file_plan *result)
{
    *result = (file_plan){0};
    composer self = {tensors, count, .plan = result};
    rankrun_status status = check_tensors(&self);
    if (status == RANKRUN_OK)
        status = choose_order(&self);
    if (status == RANKRUN_OK)
        status = compose_header(&self);
    result->size_bytes = result->header.count + self.data_bytes;
    return status;
}

void file_plan_free(file_plan *self)
{
    array_free(&self->header);
    free(memory_take(&self->order));
}
