/* Writes safetensors models with known values, using none of the code under test. A fault fails the test.
 *
 *     WRITE_MODEL("model.safetensors", {"a", .shape = {2, 3}, .value = 1}, {"b", .tied_to = "a"});
 */
#pragma once

#include <stdbool.h>

#include "rankrun.h"

enum {
    MODEL_MAX_DIMS = 4
};

/* Element i of an F32 tensor is value + i * step. Byte i of any other is the same sum, modulo 256. */
typedef struct {
    const char *name;
    rankrun_dtype dtype; /* F32 if left out */
    int ndim;            /* if left out, the shape ends at its first zero; so with no shape either, it is a scalar */
    int64_t shape[MODEL_MAX_DIMS];
    double value;
    double step;
    const char *tied_to; /* recorded in the metadata, in place of all the above */
} model_tensor;

/* Tensors are stored in the order given. Folders are created as needed. */
void model_write(const char *path, const model_tensor *tensors, size_t count);

#define WRITE_MODEL(path, ...)                                                                                         \
    model_write(path, (model_tensor[]){__VA_ARGS__}, sizeof((model_tensor[]){__VA_ARGS__}) / sizeof(model_tensor))

/* Writes untied tensors round-robin to FOLDER/shard-N.safetensors, and writes FOLDER/model.safetensors.index.json. */
void model_write_shards(const char *folder, const model_tensor *tensors, size_t count, size_t shard_count);

/* Writes `count` F32 tensors of `elements` each, named t0000000 and up. Every element of tensor i is i. */
void model_write_many(const char *path, size_t count, int64_t elements);

/* Writes any header, sound or not, and then that many zeros, which take no room on disk. */
void model_write_raw(const char *path, const char *header, uint64_t data_bytes);

size_t model_tensor_bytes(const model_tensor *tensor);

/* Whether `data` is what model_write() stores for the tensor. */
bool model_tensor_matches(const model_tensor *tensor, const void *data);
