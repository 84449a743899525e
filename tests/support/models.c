/* Writes safetensors models with known values. */
#include "support/models.h"

#include <jansson.h>
#include <stdio.h>

#include "base/scoped.h"
#include "support/harness.h"

static rankrun_dtype dtype_of(const model_tensor *tensor)
{
    return tensor->dtype ? tensor->dtype : RANKRUN_F32;
}

static int ndim_of(const model_tensor *tensor)
{
    int ndim = tensor->ndim;
    while (tensor->ndim == 0 && ndim < MODEL_MAX_DIMS && tensor->shape[ndim] != 0)
        ndim++;
    return ndim;
}

size_t model_tensor_bytes(const model_tensor *tensor)
{
    size_t bits = tensor->tied_to ? 0 : (size_t)rankrun_dtype_bits(dtype_of(tensor));
    for (int i = 0; i < ndim_of(tensor); i++)
        bits *= (size_t)tensor->shape[i];
    return bits / 8;
}

static void *make_values(const model_tensor *tensor)
{
    size_t size_bytes = model_tensor_bytes(tensor);
    void *values = malloc(size_bytes + 1);
    if (!values)
        abort();
    if (dtype_of(tensor) == RANKRUN_F32) {
        for (size_t i = 0; i < size_bytes / sizeof(float); i++)
            ((float *)values)[i] = (float)(tensor->value + (double)i * tensor->step);
    } else {
        for (size_t i = 0; i < size_bytes; i++)
            ((uint8_t *)values)[i] = (uint8_t)(int64_t)(tensor->value + (double)i * tensor->step);
    }
    return values;
}

bool model_tensor_matches(const model_tensor *tensor, const void *data)
{
    size_t size_bytes = model_tensor_bytes(tensor);
    void *values = make_values(tensor);
    bool matches = size_bytes == 0 || memcmp(values, data, size_bytes) == 0;
    free(values);
    return matches;
}

static void print_string(FILE *out, const char *text)
{
    json_t *string = json_string(text);
    json_dumpf(string, out, JSON_ENCODE_ANY);
    json_decref(string);
}

static void print_header(FILE *out, const model_tensor *tensors, size_t count)
{
    fputs("{\"__metadata__\":{\"format\":\"pt\"", out);
    for (const model_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        if (!tensor->tied_to)
            continue;
        fputc(',', out);
        print_string(out, tensor->name);
        fputc(':', out);
        print_string(out, tensor->tied_to);
    }
    fputc('}', out);
    size_t offset_bytes = 0;
    for (const model_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        if (tensor->tied_to)
            continue;
        fputc(',', out);
        print_string(out, tensor->name);
        fprintf(out, ":{\"dtype\":\"%s\",\"shape\":[", rankrun_dtype_name(dtype_of(tensor)));
        for (int i = 0; i < ndim_of(tensor); i++)
            fprintf(out, "%s%lld", i ? "," : "", (long long)tensor->shape[i]);
        fprintf(out, "],\"data_offsets\":[%zu,%zu]}", offset_bytes, offset_bytes + model_tensor_bytes(tensor));
        offset_bytes += model_tensor_bytes(tensor);
    }
    fputc('}', out);
}

/* Leaves the position where the header starts. */
static FILE *create_file(const char *path)
{
    test_write_file(path, "");
    FILE *out = fopen(path, "we");
    ck_assert_msg(out && fseek(out, sizeof(uint64_t), SEEK_SET) == 0, "cannot write %s", path);
    return out;
}

static void finish_file(FILE *out, long header_end_bytes)
{
    uint64_t header_bytes = (uint64_t)header_end_bytes - sizeof header_bytes;
    rewind(out);
    fwrite(&header_bytes, sizeof header_bytes, 1, out);
    ck_assert(!ferror(out) && fclose(out) == 0);
}

void model_write(const char *path, const model_tensor *tensors, size_t count)
{
    FILE *out = create_file(path);
    print_header(out, tensors, count);
    long header_end_bytes = ftell(out);
    for (size_t i = 0; i < count; i++) {
        void *values = make_values(&tensors[i]);
        fwrite(values, 1, model_tensor_bytes(&tensors[i]), out);
        free(values);
    }
    finish_file(out, header_end_bytes);
}

void model_write_raw(const char *path, const char *header, uint64_t data_bytes)
{
    FILE *out = create_file(path);
    fputs(header, out);
    long header_end_bytes = ftell(out);
    finish_file(out, header_end_bytes);
    ck_assert_int_eq(truncate(path, header_end_bytes + (off_t)data_bytes), 0);
}

void model_write_shards(const char *folder, const model_tensor *tensors, size_t count, size_t shard_count)
{
    json_t *weight_map = json_object();
    model_tensor *dealt = calloc(count + 1, sizeof *dealt);
    if (!dealt)
        abort();
    for (size_t shard = 0; shard < shard_count; shard++) {
        const char *name = test_format("shard-%zu.safetensors", shard);
        size_t dealt_count = 0;
        for (size_t i = shard; i < count; i += shard_count) {
            dealt[dealt_count++] = tensors[i];
            json_object_set_new(weight_map, tensors[i].name, json_string(name));
        }
        model_write(test_format("%s/%s", folder, name), dealt, dealt_count);
    }
    free(dealt);
    json_t *index = json_pack("{s:{},s:o}", "metadata", "weight_map", weight_map);
    ck_assert_int_eq(json_dump_file(index, test_format("%s/model.safetensors.index.json", folder), JSON_INDENT(2)), 0);
    json_decref(index);
}

void model_write_many(const char *path, size_t count, int64_t elements)
{
    model_tensor *tensors = calloc(count + 1, sizeof *tensors);
    char(*names)[24] = calloc(count + 1, sizeof *names);
    if (!tensors || !names)
        abort();
    for (size_t i = 0; i < count; i++) {
        snprintf(names[i], sizeof names[i], "t%07zu", i);
        tensors[i] = (model_tensor){names[i], .shape = {elements}, .ndim = 1, .value = (double)i};
    }
    model_write(path, tensors, count);
    free(names);
    free(tensors);
}
