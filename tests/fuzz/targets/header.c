/* Fuzzes one safetensors file. The parts of an input: its header, its data, and ties, as lines in pairs. What is
 * accepted must agree with what Jansson reads from the header as a whole. */
#include <jansson.h>
#include <string.h>

#include "base/scoped.h"
#include "format/safetensors.h"
#include "fuzz/model.h"

enum {
    MOST_TIES = 8
};

void fuzz_prime(void)
{
    static const char whole_file[] = "\2\0\0\0\0\0\0\0{}";
    fuzz_add_seed((fuzz_bytes){whole_file, sizeof whole_file - 1});
    fuzz_add_seed(fuzz_text("{" MODEL_U8("b", 2, 0, 2) "," MODEL_U8("e", 0, 2, 2) "," MODEL_U8(
        "a", 2, 2, 4) "}" FUZZ_BREAK "1234" FUZZ_BREAK "c\nd\nd\na\nb\na"));
    fuzz_add_seed(
        fuzz_text(" {\"__metadata__\": {\"format\": \"pt\", \"tied\": \"\\u00e9\\n\"},\n\"é\\n\": {\"shape\": "
                  "[2, 1], \"dtype\": \"F4\", \"data_offsets\": [0, 1], \"more\": [{}]}}  " FUZZ_BREAK "1"));
    fuzz_add_seed(fuzz_text(
        "{\"s\":{\"dtype\":\"F32\",\"shape\":[],\"data_offsets\":[0,4]},\"__metadata__\":null}" FUZZ_BREAK "1234"));
    model_add_words();
}

static void require_same_tensor(const checkpoint *model, size_t index, const json_t *fields)
{
    const tensor_info *tensor = &model->tensors[index];
    const json_t *shape = json_object_get(fields, "shape");
    const char *dtype = json_string_value(json_object_get(fields, "dtype"));
    fuzz_require(dtype && strcmp(dtype, rankrun_dtype_name(tensor->dtype)) == 0, tensor->name);
    fuzz_require(json_is_array(shape) && json_array_size(shape) == (size_t)tensor->ndim, tensor->name);
    for (int i = 0; i < tensor->ndim; i++)
        fuzz_require(json_integer_value(json_array_get(shape, (size_t)i)) == tensor->shape[i], tensor->name);
}

static void require_same_as_jansson(const checkpoint *model, fuzz_bytes header)
{
    json_error_t fault;
    json_t *whole = json_loadb(header.data, header.size_bytes, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &fault);
    fuzz_require(whole, fault.text);
    json_object_del(whole, SAFETENSORS_METADATA);
    for (void *member = json_object_iter(whole); member; member = json_object_iter_next(whole, member)) {
        const char *name = json_object_iter_key(member);
        const json_t *fields = json_object_iter_value(member);
        long index = tensor_find(model->tensors, model->tensor_count, name);
        fuzz_require(index >= 0, name);
        require_same_tensor(model, (size_t)index, fields);
        uint64_t start = (uint64_t)json_integer_value(json_array_get(json_object_get(fields, "data_offsets"), 0));
        bool is_in_place = model->places[index].offset_bytes == SAFETENSORS_LENGTH_BYTES + header.size_bytes + start;
        fuzz_require(is_in_place || model->tensors[index].owner != index, name);
    }
    json_decref(whole);
}

bool fuzz_try(fuzz_bytes input)
{
    fuzz_bytes header = fuzz_take_part(&(fuzz_bytes){input.data, input.size_bytes});
    scoped_fd fd = model_create_file(100, &input);
    scoped_free char *names = fuzz_copy(input);
    char *lines[2 * MOST_TIES];
    checkpoint_tie ties[MOST_TIES];
    size_t tie_count = fuzz_split_lines(names, lines, COUNT_OF(lines)) / 2;
    for (size_t i = 0; i < tie_count; i++)
        ties[i] = (checkpoint_tie){lines[2 * i], lines[2 * i + 1]};

    scoped(checkpoint_close) checkpoint model;
    if (!model_open(FUZZ_FOLDER "100", ties, tie_count, &model))
        return false;
    if (model_is_header(header))
        require_same_as_jansson(&model, header);
    return true;
}
